#include "executor/driver_stream.h"

#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "common/exit_codes.h"
#include "common/rpc/bulk.h"
#include "common/rpc/rpc.h"
#include "executor/recovery/group_member.h"

namespace podring {
namespace {

[[noreturn]] void Exit(int code) {
  std::fflush(nullptr);
  std::_Exit(code);
}

// A channel tells why it cannot connect only by failing a call.
std::string ConnectionError(proto::Driver::Stub& driver) {
  grpc::ClientContext call;
  call.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  const grpc::Status status = driver.Attach(&call)->Finish();
  return status.error_code() == grpc::UNAVAILABLE ? status.error_message() : "no answer";
}

}  // namespace

DriverStream::DriverStream(Options options) : options_(std::move(options)) {
  const std::shared_ptr<grpc::Channel> channel =
      Dial(options_.address, options_.credentials, absl::FromChrono(options_.silence));
  proto::Driver::Stub driver(channel);
  if (options_.in_pod &&
      !channel->WaitForConnected(std::chrono::system_clock::now() + options_.connect_timeout)) {
    spdlog::error("cannot reach the driver at {} within {} s: {}", options_.address,
                  options_.connect_timeout.count(), ConnectionError(driver));
    Exit(kDriverUnreachable);
  }
  stream_ = driver.Attach(&call_);
  reader_ = std::jthread([this] { ReadUntilEnd(); });
  writer_ = std::jthread([this] { WriteInTurn(); });
}

proto::Command DriverStream::NextCommand() {
  const auto any = +[](std::deque<proto::Command>* commands) { return !commands->empty(); };
  const absl::MutexLock lock(mutex_, absl::Condition(any, &commands_));
  proto::Command command = std::move(commands_.front());
  commands_.pop_front();
  --waiting_;
  return command;
}

void DriverStream::Send(proto::Report report) {
  const absl::MutexLock lock(mutex_);
  if (report.has_snapshot()) {
    std::erase_if(reports_, [](const proto::Report& earlier) { return earlier.has_snapshot(); });
  }
  reports_.push_back(std::move(report));
}

void DriverStream::WriteInTurn() {
  const auto any = +[](std::deque<proto::Report>* reports) { return !reports->empty(); };
  while (true) {
    proto::Report report;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(any, &reports_));
      report = std::move(reports_.front());
      reports_.pop_front();
    }
    ForEachPiece(TakeBulk(report), [&](std::string_view bytes) {
      proto::Report piece;
      piece.set_piece(bytes);
      Write(piece);
      return absl::OkStatus();
    }).IgnoreError();
    Write(report);
  }
}

void DriverStream::Write(const proto::Report& report) {
  const absl::MutexLock lock(writing_);
  stream_->Write(report);  // If this fails, so does the read.
}

void DriverStream::ReadUntilEnd() {
  bool accepted = false;
  Spool pieces;
  for (proto::Command command; stream_->Read(&command);) {
    accepted = true;
    if (command.has_piece()) {
      pieces.Append(command.piece());
      continue;
    }
    if (const absl::Status joined = PutBulk(pieces, command); !joined.ok()) {
      proto::Report report = ReportOf(joined);
      report.set_serial(command.serial());
      Send(std::move(report));
      continue;
    }
    saving_ = command.has_save();
    const absl::MutexLock lock(mutex_);
    commands_.push_back(std::exchange(command, {}));
    ++waiting_;
  }
  const absl::MutexLock lock(writing_);
  const grpc::Status status = stream_->Finish();
  if (status.ok()) {
    spdlog::info("finished: the driver has ended the job");
    Exit(EXIT_SUCCESS);
  }
  if (status.error_code() == grpc::ABORTED) {
    spdlog::info("finished: the job goes on without this executor");
    // A pod that has succeeded would keep its place in Kueue's group from any replacement.
    Exit(options_.in_pod ? kTerminated : EXIT_SUCCESS);
  }
  if (options_.in_pod && status.error_code() != grpc::FAILED_PRECONDITION) {
    spdlog::error("lost the driver at {}: {}", options_.address, status.error_message());
    Exit(kDriverLost);
  }
  // A child of the driver shares its terminal, where the driver's end speaks for itself.
  if (accepted || status.error_code() == grpc::CANCELLED) Exit(EXIT_SUCCESS);
  spdlog::error("cannot join the driver at {}: {}", options_.address, status.error_message());
  Exit(EXIT_FAILURE);
}

}  // namespace podring
