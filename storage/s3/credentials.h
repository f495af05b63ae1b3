#pragma once

#include <absl/status/statusor.h>
#include <aws/core/auth/AWSCredentialsProvider.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "storage/retry.h"

namespace podring::storage {

// The keys of the SDK's default chain, which by itself cannot tell a source that is away from none
// at all. Safe for any number of threads.
class S3Credentials : public Aws::Auth::AWSCredentialsProvider {
 public:
  using Keys = Aws::Auth::AWSCredentials;

  S3Credentials();

  // Empty keys leave a request unsigned. If a refresh fails, the last keys are kept.
  Keys GetAWSCredentials() override;

  // Searches the whole chain anew after the server has refused these keys, and returns whether it
  // found others. Waits for a source that is set up but gives no valid keys, and is INTERNAL if
  // that stays so. `uri` is for messages.
  absl::StatusOr<bool> Renew(const Keys& refused, std::string_view uri);

 private:
  // Needs the mutex.
  void AskChain();

  const std::string source_;  // What the settings name as the source of keys. Empty if nothing.
  Retrier retrier_;
  std::mutex mutex_;
  std::unique_ptr<Aws::Auth::AWSCredentialsProvider> chain_;
  Keys keys_;
  std::chrono::steady_clock::time_point asked_;
};

}  // namespace podring::storage
