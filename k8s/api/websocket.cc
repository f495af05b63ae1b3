#include "k8s/api/websocket.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <curl/curl.h>
#include <poll.h>

#include <array>

namespace podring::k8s {
namespace {

absl::Status BrokenConnection(std::string_view cause) {
  return absl::UnavailableError(absl::StrCat("the connection broke off (", cause, ")"));
}

}  // namespace

absl::Status WebSocket::Send(std::string_view message) {
  while (!message.empty()) {
    if (stop_.stop_requested()) return absl::CancelledError("cancelled");
    size_t sent = 0;
    const CURLcode result =
        curl_ws_send(curl_, message.data(), message.size(), &sent, 0, CURLWS_BINARY);
    if (result != CURLE_OK && result != CURLE_AGAIN) {
      return BrokenConnection(curl_easy_strerror(result));
    }
    message.remove_prefix(sent);
    if (result == CURLE_AGAIN) {
      ABSL_RETURN_IF_ERROR(Await(POLLOUT));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WebSocket::Receive() {
  std::string message;
  std::array<char, 4096> block{};
  while (true) {
    size_t count = 0;
    const curl_ws_frame* frame = nullptr;
    const CURLcode result = curl_ws_recv(curl_, block.data(), block.size(), &count, &frame);
    if (result == CURLE_AGAIN) {
      ABSL_RETURN_IF_ERROR(Await(POLLIN));
      continue;
    }
    if (result != CURLE_OK) return BrokenConnection(curl_easy_strerror(result));
    if ((frame->flags & CURLWS_CLOSE) != 0) return BrokenConnection("closed by the server");
    if ((frame->flags & CURLWS_BINARY) == 0) continue;
    message.append(block.data(), count);
    if (frame->bytesleft == 0 && (frame->flags & CURLWS_CONT) == 0) return message;
  }
}

absl::Status WebSocket::Await(int16_t poll_events) {
  constexpr int kStopCheckMilliseconds = 100;
  pollfd socket = {.fd = CURL_SOCKET_BAD, .events = poll_events};
  curl_easy_getinfo(curl_, CURLINFO_ACTIVESOCKET, &socket.fd);
  if (socket.fd == CURL_SOCKET_BAD) return BrokenConnection("closed");
  for (const absl::Time deadline = absl::Now() + silence_; absl::Now() < deadline;) {
    if (stop_.stop_requested()) return absl::CancelledError("cancelled");
    if (poll(&socket, 1, kStopCheckMilliseconds) > 0) return absl::OkStatus();
  }
  return BrokenConnection("no progress in " + absl::FormatDuration(silence_));
}

}  // namespace podring::k8s
