#include "driver/live/channel.h"

#include <google/protobuf/descriptor.pb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

namespace podring::live {
namespace {

namespace pb = google::protobuf;

// A file follows those that it imports.
void AddWithImports(const pb::FileDescriptor& file, pb::FileDescriptorSet& files) {
  if (std::ranges::count(files.file(), file.name(), &pb::FileDescriptorProto::name) > 0) return;
  for (int i = 0; i < file.dependency_count(); ++i) AddWithImports(*file.dependency(i), files);
  file.CopyTo(files.add_file());
}

bool ReadFully(int socket, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

}  // namespace

Channel::Channel(int socket) : socket_(socket) {
  pb::FileDescriptorSet files;
  AddWithImports(*api::Request::descriptor()->file(), files);
  Send(files);
  SendFrame(PODRING_VERSION);
}

Channel::~Channel() {
  Close();
  reader_ = {};
  close(socket_);
}

void Channel::ReadAhead() {
  reader_ = std::jthread([this] {
    for (bool open = true; open;) {
      Received received = Read();
      open = received.request.kind_case() != api::Request::KIND_NOT_SET;
      const absl::MutexLock lock(mutex_);
      received_.push_back(std::move(received));
    }
  });
}

std::optional<Channel::Received> Channel::Next(absl::Duration timeout) {
  if (!reader_.joinable()) return Read();
  const absl::MutexLock lock(mutex_);
  const auto any = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !received_.empty(); };
  if (!mutex_.AwaitWithTimeout(absl::Condition(&any), timeout)) return std::nullopt;
  Received next = std::move(received_.front());
  received_.front() = {};
  // The end stays, for whoever asks next.
  if (next.request.kind_case() != api::Request::KIND_NOT_SET) received_.pop_front();
  return next;
}

void Channel::Send(const pb::Message& message) { SendFrame(message.SerializeAsString()); }

void Channel::SendFrame(std::string_view bytes) {
  const uint64_t size = bytes.size();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof(size));
  frame += bytes;
  const absl::MutexLock lock(sending_);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void Channel::Close() const { shutdown(socket_, SHUT_RD); }

// A message that cannot be read counts as the end.
Channel::Received Channel::Read() {
  api::Request request;
  uint64_t size = 0;
  if (ReadFully(socket_, {reinterpret_cast<char*>(&size), sizeof(size)}) && size <= INT_MAX) {
    std::string bytes(size, '\0');
    if (!ReadFully(socket_, bytes) || !request.ParseFromString(bytes)) request.Clear();
  }
  if (request.has_cancel() || request.kind_case() == api::Request::KIND_NOT_SET) {
    call_.request_stop();
  } else if (!request.has_peek() && !request.has_decision()) {
    call_ = std::stop_source();
  }
  return {.request = std::move(request), .stop = call_.get_token()};
}

}  // namespace podring::live
