#include "executor/driver_stream.h"

#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "common/rpc.h"

namespace podring {

DriverStream::DriverStream(const std::string& address, const std::string& token)
    : address_(address) {
  AttachToken(token, call_);
  stream_ = proto::Driver::NewStub(Dial(address))->Attach(&call_);
  reader_ = std::jthread([this] { ReadUntilEnd(); });
}

proto::Command DriverStream::NextCommand() {
  const auto any = +[](std::deque<proto::Command>* commands) { return !commands->empty(); };
  const absl::MutexLock lock(mutex_, absl::Condition(any, &commands_));
  proto::Command command = std::move(commands_.front());
  commands_.pop_front();
  return command;
}

void DriverStream::Send(const proto::Report& report) {
  const absl::MutexLock lock(sending_);
  stream_->Write(report);  // If this fails, so does the read.
}

void DriverStream::ReadUntilEnd() {
  bool accepted = false;
  for (proto::Command command; stream_->Read(&command);) {
    accepted = true;
    const absl::MutexLock lock(mutex_);
    commands_.push_back(std::exchange(command, {}));
  }
  const absl::MutexLock lock(sending_);
  const grpc::Status status = stream_->Finish();
  const bool refused = !accepted && !status.ok() && status.error_code() != grpc::CANCELLED;
  if (refused) spdlog::error("cannot join the driver at {}: {}", address_, status.error_message());
  std::fflush(nullptr);
  std::_Exit(refused ? EXIT_FAILURE : EXIT_SUCCESS);
}

}  // namespace podring
