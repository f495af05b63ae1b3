#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <aws/s3/S3Client.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "storage/retry.h"
#include "storage/s3/credentials.h"
#include "storage/s3/errors.h"

namespace podring::storage {

using Aws::S3::S3Client;

// The key in a URI. As in Hadoop, several slashes count as one.
std::string KeyOf(std::string_view uri);
std::string BucketOf(std::string_view uri);

template <typename Request>
Request RequestFor(std::string_view uri) {
  Request request;
  request.SetBucket(BucketOf(uri));
  request.SetKey(KeyOf(uri));
  return request;
}

// The object store that the environment names.
class S3Service {
 public:
  // The first call starts the SDK and reads the settings. `uri` is for messages.
  static absl::StatusOr<S3Service*> Get(std::string_view uri);

  S3Service(Aws::S3::S3ClientConfiguration configuration, S3Description description);

  // Sends the request until it is answered.
  template <typename Request, typename Result>
  absl::StatusOr<Result> Call(
      std::string_view uri,
      Aws::Utils::Outcome<Result, Aws::S3::S3Error> (S3Client::*send)(const Request&) const,
      const Request& request) {
    std::optional<Result> result;
    const auto send_once = [&](const S3Client& client) -> std::optional<Aws::S3::S3Error> {
      if (const std::shared_ptr<Aws::IOStream> body = request.GetBody()) {
        body->clear();
        body->seekg(0);
      }
      auto outcome = (client.*send)(request);
      if (!outcome.IsSuccess()) return outcome.GetError();
      result.emplace(outcome.GetResultWithOwnership());
      return std::nullopt;
    };
    ABSL_RETURN_IF_ERROR(retrier_.Run(uri, [&] { return Attempt(uri, send_once); }));
    return *std::move(result);
  }

 private:
  using Sender = absl::FunctionRef<std::optional<Aws::S3::S3Error>(const S3Client&)>;

  // Sends a request, and once more if its keys are refused and there are new ones.
  absl::Status Attempt(std::string_view uri, Sender send);

  const std::shared_ptr<S3Credentials> credentials_ = std::make_shared<S3Credentials>();
  const S3Description description_;
  Retrier retrier_;
  // They differ in how long a silence they bear, which the SDK cannot set for one request.
  std::unique_ptr<S3Client> hasty_;
  std::unique_ptr<S3Client> patient_;
};

}  // namespace podring::storage
