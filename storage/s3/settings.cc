#include "storage/s3/settings.h"

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/config/EndpointResolver.h>

#include <initializer_list>

#include "storage/s3/sdk.h"

namespace podring::storage {
namespace {

std::string FirstSet(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

}  // namespace

S3Settings ReadS3Settings() {
  StartAwsSdk();
  // The SDK finds none under AWS_IGNORE_CONFIGURED_ENDPOINT_URLS. Even then kS3Endpoint counts,
  // since fs.s3a.endpoint sets it.
  const std::string configured =
      Aws::Config::EndpointResolver::EndpointSource("s3", Aws::Auth::GetConfigProfileName());
  return {
      .endpoint = FirstSet({configured, Variable(kS3Endpoint)}),
      .region = FirstSet({Variable(kS3Region), Variable(kS3DefaultRegion), ProfileValue("region")}),
      .ca_bundle = FirstSet({Variable(kS3CaBundle), ProfileValue("ca_bundle")})};
}

}  // namespace podring::storage
