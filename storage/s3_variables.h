// The environment variables that set up S3. Behind them is the profile in ~/.aws/config, and keys
// may also come from the rest of the AWS SDK's usual chain.
#pragma once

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

}  // namespace podring::storage
