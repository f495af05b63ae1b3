#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <utility>

#include "k8s/api/configuration.h"
#include "k8s/api/exec_plugin.h"

namespace podring::k8s {

// Keeps a user's identity fresh. Safe for any number of threads.
class Credentials {
 public:
  explicit Credentials(User user, absl::Duration token_file_period = absl::Minutes(1))
      : user_(std::move(user)), token_file_period_(token_file_period) {}

  absl::StatusOr<Identity> Current(const std::stop_token& stop);

  // The server did not accept `identity`, so it is not to be reused without asking its source.
  void Reject(const Identity& identity);

 private:
  absl::StatusOr<IssuedIdentity> Obtain(const std::stop_token& stop) const;

  const User user_;
  const absl::Duration token_file_period_;

  std::mutex mutex_;
  std::condition_variable_any obtained_;
  bool obtaining_ = false;  // So that the user sees one login, however many threads need it.
  IssuedIdentity cached_ = {.expiry = absl::InfinitePast()};
};

}  // namespace podring::k8s
