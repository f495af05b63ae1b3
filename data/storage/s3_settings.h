// The settings of S3: environment variables, and behind them the profile in ~/.aws/config. Beyond
// these, keys come from the AWS SDK's usual chain.
#pragma once

#include <string>

namespace podring::storage {

// Default: AWS itself. Without a scheme, HTTPS.
inline constexpr const char* kS3Endpoint = "AWS_ENDPOINT_URL";
// Overrides kS3Endpoint, as in AWS's own tools.
inline constexpr const char* kS3OnlyEndpoint = "AWS_ENDPOINT_URL_S3";
inline constexpr const char* kS3Region = "AWS_REGION";
inline constexpr const char* kS3DefaultRegion = "AWS_DEFAULT_REGION";
// "true" or "false". Default: true if there is an endpoint outside amazonaws.com.
inline constexpr const char* kS3PathStyle = "PODRING_S3_PATH_STYLE";
// A PEM file of certificate authorities. Default: SSL_CERT_FILE.
inline constexpr const char* kS3CaBundle = "AWS_CA_BUNDLE";
// When the session token expires, in RFC 3339. `aws configure export-credentials` sets it.
inline constexpr const char* kS3TokenExpiry = "AWS_CREDENTIAL_EXPIRATION";

// Secret.
inline constexpr const char* kS3AccessKey = "AWS_ACCESS_KEY_ID";
inline constexpr const char* kS3SecretKey = "AWS_SECRET_ACCESS_KEY";
inline constexpr const char* kS3SessionToken = "AWS_SESSION_TOKEN";

// Each is empty if neither a variable nor the profile sets it.
struct S3Settings {
  std::string endpoint;
  std::string region;
  std::string ca_bundle;
};

// Those of this process, unchecked. It contacts nothing.
S3Settings ReadS3Settings();

}  // namespace podring::storage
