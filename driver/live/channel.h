#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <deque>
#include <optional>
#include <stop_token>
#include <thread>

#include "proto/session.pb.h"

namespace podring::live {

namespace api = proto::session;

// The driver's end of the socket that proto/session.proto describes.
class Channel {
 public:
  struct Received {
    api::Request request;  // Empty once the client is gone.
    std::stop_token stop;  // Of the call that it is, or belongs to.
  };

  // Takes the socket, and sends the protocol's descriptors and the version.
  explicit Channel(int socket);
  ~Channel();

  // Until then no thread runs, and Next reads by itself.
  void ReadAhead();

  // None if the time runs out first. A Cancel or the end comes only after its call has been
  // stopped.
  std::optional<Received> Next(absl::Duration timeout = absl::InfiniteDuration());

  // These two may be called from any thread. What is sent to a client that is gone is dropped.
  void Send(const google::protobuf::Message& message);
  void Close() const;

 private:
  Received Read();
  void SendFrame(std::string_view bytes);

  const int socket_;
  std::stop_source call_;
  absl::Mutex sending_;
  absl::Mutex mutex_;
  std::deque<Received> received_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace podring::live
