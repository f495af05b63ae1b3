#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

namespace podring::k8s {

// Binary messages over a connection that libcurl has upgraded. Its calls fail with UNAVAILABLE once
// the connection has ended or has stood still for `silence`, and with CANCELLED.
class WebSocket {
 public:
  WebSocket(void* curl, absl::Duration silence, std::stop_token stop)
      : curl_(curl), silence_(silence), stop_(std::move(stop)) {}

  absl::Status Send(std::string_view message);
  absl::StatusOr<std::string> Receive();

 private:
  absl::Status Await(int16_t poll_events);

  void* curl_;
  absl::Duration silence_;
  std::stop_token stop_;
};

}  // namespace podring::k8s
