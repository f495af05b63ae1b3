#include "storage/s3/credentials.h"

#include <absl/status/status_macros.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>

#include <utility>

#include "storage/s3/sdk.h"

namespace podring::storage {
namespace {

// Some of the chain's sources make a request each time that they are asked.
constexpr std::chrono::seconds kKeysReuse(10);

// The SDK gives a profile's keys, which never expire, the expiry 0.
bool HaveExpired(const S3Credentials::Keys& keys) {
  return keys.IsExpired() && keys.GetExpiration().Millis() > 0;
}

// In the order of the chain. A machine's role needs no setting, and so cannot be known.
std::string ConfiguredSource() {
  if (!ProfileValue("credential_process").empty()) return "the profile's credential_process";
  if (!Variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty() ||
      !ProfileValue("web_identity_token_file").empty()) {
    return "the web identity's token service";
  }
  if (!ProfileValue("sso_session").empty() || !ProfileValue("sso_start_url").empty()) {
    return "the profile's single sign-on";
  }
  if (!Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").empty() ||
      !Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").empty()) {
    return "the container's credentials endpoint";
  }
  return "";
}

}  // namespace

S3Credentials::S3Credentials()
    : source_(ConfiguredSource()),
      retrier_(source_.empty() ? "the source of the AWS keys" : source_,
               "check it with `aws sts get-caller-identity`, or log in again"),
      chain_(std::make_unique<Aws::Auth::DefaultAWSCredentialsProviderChain>()) {
  AskChain();
}

void S3Credentials::AskChain() {
  Keys found = chain_->GetAWSCredentials();
  asked_ = std::chrono::steady_clock::now();
  if (found.IsEmpty()) return;
  if (!HaveExpired(found)) retrier_.NoteAnswer();
  keys_ = std::move(found);
}

S3Credentials::Keys S3Credentials::GetAWSCredentials() {
  const std::scoped_lock lock(mutex_);
  // A search that finds nothing can take seconds, so only a refusal repeats it.
  if (!keys_.IsEmpty() && std::chrono::steady_clock::now() - asked_ >= kKeysReuse) AskChain();
  return keys_;
}

absl::StatusOr<bool> S3Credentials::Renew(const Keys& refused, std::string_view uri) {
  bool renewed = false;
  ABSL_RETURN_IF_ERROR(retrier_.Run(uri, [&] {
    const std::scoped_lock lock(mutex_);
    if (keys_ == refused || HaveExpired(keys_)) {
      // A chain keeps to the first source that answered, even if a better one was only away.
      chain_ = std::make_unique<Aws::Auth::DefaultAWSCredentialsProviderChain>();
      AskChain();
    }
    if (HaveExpired(keys_)) return absl::UnavailableError("its last keys have expired");
    if (keys_.IsEmpty() && !source_.empty()) return absl::UnavailableError("it gave no keys");
    renewed = keys_ != refused;
    return absl::OkStatus();
  }));
  return renewed;
}

}  // namespace podring::storage
