// Single HTTP exchanges with one server, over connections that are kept for the next.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "k8s/api/configuration.h"
#include "k8s/api/websocket.h"

namespace podring::k8s {

// Turns a request into a WebSocket.
struct Upgrade {
  std::string protocol;
  absl::Duration silence;  // As in WebSocket.
  // Its result is the reply's status, and its failure is never one that waiting may cure.
  std::function<absl::Status(WebSocket&)> talk;
};

struct Request {
  std::string method = "GET";
  std::string target;  // The path and the query, escaped.
  std::string body;
  std::string content_type = "application/json";
  // How long the server may send nothing. Zero leaves it to the session.
  absl::Duration silence;
  // Takes each whole line of a successful reply as it arrives. False hangs up, which is no error.
  std::function<bool(std::string_view)> on_line;
  std::optional<Upgrade> upgrade;
};

// What waiting might do for a failure.
enum class Fault {
  kLasting,
  kOutage,
  kUnknownHost,  // A mistake, unless the name has worked before.
  kDenial,       // Lasting, unless the server is just starting.
};

struct Reply {
  absl::Status status;
  Fault fault = Fault::kLasting;
  int code = 0;      // Of HTTP, if it came to that.
  std::string body;  // With `on_line`, what follows the last newline.
  absl::Duration retry_after;
  std::string local_address;
  bool reconnected = false;  // A kept connection turned out to be closed.
  // How often the request left without our learning what became of it.
  int unanswered = 0;
};

// Safe for any number of threads, each of which takes a connection for as long as it needs it.
class Http {
 public:
  explicit Http(Endpoint endpoint);
  ~Http();

  // The status is OK if a whole reply came, whatever its code.
  Reply Send(const Request& request, const Identity& identity, const std::stop_token& stop);

 private:
  class Connection;

  const Endpoint endpoint_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace podring::k8s
