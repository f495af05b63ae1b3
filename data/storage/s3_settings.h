// The environment variables that set up S3. Beyond these, keys come from the AWS SDK's usual chain.
#pragma once

namespace podring::storage {

// Default: AWS itself. Without a scheme, HTTPS.
inline constexpr const char* kS3Endpoint = "AWS_ENDPOINT_URL";
inline constexpr const char* kS3Region = "AWS_REGION";
// "true" or "false". Default: true if there is an endpoint outside amazonaws.com.
inline constexpr const char* kS3PathStyle = "PODRING_S3_PATH_STYLE";
// A PEM file of certificate authorities. Default: SSL_CERT_FILE.
inline constexpr const char* kS3CaBundle = "AWS_CA_BUNDLE";

// Secret.
inline constexpr const char* kS3AccessKey = "AWS_ACCESS_KEY_ID";
inline constexpr const char* kS3SecretKey = "AWS_SECRET_ACCESS_KEY";
inline constexpr const char* kS3SessionToken = "AWS_SESSION_TOKEN";

}  // namespace podring::storage
