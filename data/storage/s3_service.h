#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <aws/s3/S3Client.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "data/storage/retry.h"
#include "data/storage/s3_errors.h"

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

  S3Service(Aws::S3::S3ClientConfiguration configuration,
            const std::shared_ptr<Aws::Auth::AWSCredentialsProvider>& credentials,
            S3Description description);

  // Sends the request until it is answered.
  template <typename Request, typename Result>
  absl::StatusOr<Result> Call(
      std::string_view uri,
      Aws::Utils::Outcome<Result, Aws::S3::S3Error> (S3Client::*send)(const Request&) const,
      const Request& request) {
    std::optional<Result> result;
    ABSL_RETURN_IF_ERROR(retrier_.Run(uri, [&] {
      if (const std::shared_ptr<Aws::IOStream> body = request.GetBody()) {
        body->clear();
        body->seekg(0);
      }
      auto outcome = ((retrier_.answered() ? *patient_ : *hasty_).*send)(request);
      if (!outcome.IsSuccess()) return ExplainS3Error(outcome.GetError(), uri, description_);
      result.emplace(outcome.GetResultWithOwnership());
      return absl::OkStatus();
    }));
    return *std::move(result);
  }

 private:
  const S3Description description_;
  Retrier retrier_;
  // They differ in how long a silence they bear, which the SDK cannot set for one request.
  std::unique_ptr<S3Client> hasty_;
  std::unique_ptr<S3Client> patient_;
};

}  // namespace podring::storage
