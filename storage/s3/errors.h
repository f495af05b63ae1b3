#pragma once

#include <absl/status/status.h>
#include <aws/s3/S3Errors.h>

#include <string>
#include <string_view>

namespace podring::storage {

// What a message may say about the settings.
struct S3Description {
  std::string server;
  std::string region;
  bool anonymous = false;
};

// UNAVAILABLE for a fault that may pass. A server's own words are left out, as they can quote keys.
absl::Status ExplainS3Error(const Aws::S3::S3Error& error, std::string_view uri,
                            const S3Description& settings);

// Whether other keys might have been accepted.
bool MayRefuseKeys(const Aws::S3::S3Error& error);

// Whether the server may just lack the call, so that simpler ones are worth a try. Stores differ in
// how they say so: Google Cloud Storage answers 400, and others 403, 405 or 501.
bool MayLackCall(const absl::Status& status);

absl::Status NoSuchObject(std::string_view uri);

}  // namespace podring::storage
