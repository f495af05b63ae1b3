#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "driver/watch/journal.h"

namespace podring::watch {

struct ServerOptions {
  static constexpr int kUsualPort = 4040;

  std::string host = "127.0.0.1";
  std::optional<int> port;  // 0 for any. Default: the first free one from kUsualPort on.
  std::string secret;       // Letters and digits. If set, every path begins with it.
};

// Serves a job's page, its metrics and its health over HTTP. No request changes anything.
class Server {
 public:
  // `journal` must outlive it. INVALID_ARGUMENT if it cannot listen.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const Journal& journal);

  virtual ~Server() = default;

  virtual std::string url() const = 0;
  // If the page is open somewhere, gives it a moment to fetch the job's end.
  virtual void AwaitLastPoll() = 0;
};

}  // namespace podring::watch
