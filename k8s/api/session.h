// Authenticated calls to the API server, and when to repeat them.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "k8s/api/client.h"
#include "k8s/api/configuration.h"
#include "k8s/api/credentials.h"
#include "k8s/api/http.h"

namespace podring::k8s {

// Safe for any number of threads.
class Session {
 public:
  Session(const Configuration& configuration, absl::Duration patience);

  // One attempt, or two if a 401 brings new credentials. Only 2xx or an upgrade is OK.
  Reply Send(Request request, const std::stop_token& stop);

  // The object in a reply, or the reply's error.
  absl::StatusOr<Json> Parse(const Reply& reply) const;

  std::string Path(Resource resource) const;
  absl::StatusOr<std::string> Path(Resource resource, const std::string& name) const;

  Credentials& credentials() { return credentials_; }
  const std::string& server() const { return server_; }
  const std::string& name_space() const { return name_space_; }
  absl::Duration patience() const { return patience_; }
  bool contacted() const { return contacted_; }

  // When a server that had worked last gave a sign of going away.
  absl::Time disturbed() const { return absl::FromUnixMillis(disturbed_millis_); }

 private:
  void Interpret(const Request& request, Reply& reply) const;

  const std::string server_;
  const std::string name_space_;
  const absl::Duration patience_;
  Credentials credentials_;
  Http http_;
  std::atomic<bool> contacted_ = false;
  std::atomic<int64_t> disturbed_millis_ = 0;
};

// Paces the attempts at one task, and decides when to give up.
class Retrier {
 public:
  Retrier(Session& session, absl::Duration patience, std::stop_token stop);

  // Sends until it succeeds or there is no point.
  Reply Call(const Request& request);

  // Waits until the next attempt is due, or returns the error that ends the task. `reply` may be a
  // success, such as a stream that ended.
  absl::Status Pause(const Reply& reply);

  // The task is getting somewhere. That restores its patience and its pace.
  void Progress();

  // The server has let the task do all it needs to, so later denials may well pass.
  void Permit() { permitted_ = true; }

 private:
  bool MayPass(const Reply& reply);

  Session& session_;
  const absl::Duration patience_;
  const std::stop_token stop_;
  absl::Time deadline_ = absl::Now() + patience_;
  absl::Duration delay_;
  std::optional<absl::Time> denied_since_;
  bool permitted_ = false;
};

}  // namespace podring::k8s
