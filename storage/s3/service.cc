#include "storage/s3/service.h"

#include <absl/base/no_destructor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <aws/core/client/DefaultRetryStrategy.h>

#include <algorithm>

#include "common/os/ca_bundle.h"
#include "common/text/quoted.h"
#include "storage/location.h"
#include "storage/s3/sdk.h"
#include "storage/s3/settings.h"
#include "storage/uri.h"

namespace podring::storage {
namespace {

constexpr int kConnectMilliseconds = 5'000;
constexpr int kHastySilenceMilliseconds = 10'000;
constexpr int kPatientSilenceMilliseconds = 60'000;
constexpr int kMaxConnections = 64;

absl::Status CheckKeys() {
  for (const char* const name : {kS3AccessKey, kS3SecretKey, kS3SessionToken}) {
    if (std::ranges::any_of(Variable(name), absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " has a line break or another control character; remove it"));
    }
  }
  if (Variable(kS3AccessKey).empty() != Variable(kS3SecretKey).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("only one of ", kS3AccessKey, " and ", kS3SecretKey, " is set; set both"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Endpoint(std::string_view setting) {
  std::string endpoint(absl::StripAsciiWhitespace(setting));
  if (endpoint.empty()) return endpoint;
  if (!absl::StrContains(endpoint, "://")) endpoint = absl::StrCat("https://", endpoint);
  const Location location(endpoint);
  if ((location.scheme != "http" && location.scheme != "https") || location.server.empty() ||
      absl::StrContains(endpoint, '@')) {
    return absl::InvalidArgumentError(
        absl::StrCat("the endpoint in ", kS3Endpoint, ", ", kS3OnlyEndpoint,
                     " or the profile is not usable; give http[s]://HOST[:PORT], without keys"));
  }
  return absl::StrCat(location.origin, location.path);
}

absl::StatusOr<Aws::S3::S3ClientConfiguration> Configuration(const S3Settings& settings) {
  // Asking a cloud's metadata service for the region takes seconds wherever there is none.
  Aws::S3::S3ClientConfiguration configuration(
      Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = true});
  ABSL_ASSIGN_OR_RETURN(configuration.endpointOverride, Endpoint(settings.endpoint));
  const std::string& endpoint = configuration.endpointOverride;
  if (endpoint.starts_with("http:")) configuration.scheme = Aws::Http::Scheme::HTTP;
  if (!settings.region.empty()) configuration.region = settings.region;

  bool path_style = !endpoint.empty() && !absl::StrContains(endpoint, ".amazonaws.com");
  if (const std::string text = Variable(kS3PathStyle);
      !text.empty() && !absl::SimpleAtob(text, &path_style)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kS3PathStyle, " is ", Quoted(text), "; give true or false"));
  }
  configuration.useVirtualAddressing = !path_style;

  configuration.caFile = settings.ca_bundle;
  if (configuration.caFile.empty()) configuration.caFile = absl::NullSafeStringView(CaBundle());
  configuration.allowSystemProxy = true;
  configuration.connectTimeoutMs = kConnectMilliseconds;
  configuration.maxConnections = kMaxConnections;
  configuration.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  // Stores other than AWS may refuse the newer checksums.
  configuration.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                                  Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  return configuration;
}

absl::StatusOr<std::unique_ptr<S3Service>> MakeService() {
  ABSL_RETURN_IF_ERROR(CheckKeys());
  StartAwsSdk();
  ABSL_ASSIGN_OR_RETURN(Aws::S3::S3ClientConfiguration configuration,
                        Configuration(ReadS3Settings()));
  const std::string& endpoint = configuration.endpointOverride;
  S3Description description{.server = endpoint.empty() ? "AWS S3" : endpoint,
                            .region = configuration.region};
  return std::make_unique<S3Service>(std::move(configuration), std::move(description));
}

}  // namespace

std::string KeyOf(std::string_view uri) {
  return absl::StrJoin(absl::StrSplit(Location(uri).path, '/', absl::SkipEmpty()), "/");
}

std::string BucketOf(std::string_view uri) { return std::string(Location(uri).server); }

absl::StatusOr<S3Service*> S3Service::Get(std::string_view uri) {
  static const absl::NoDestructor service(MakeService());
  if (!service->ok()) return BadFile(uri, service->status().message());
  return (*service)->get();
}

S3Service::S3Service(Aws::S3::S3ClientConfiguration configuration, S3Description description)
    : description_(std::move(description)),
      retrier_(description_.server, absl::StrCat("check ", kS3Endpoint, " or fs.s3a.endpoint")) {
  configuration.requestTimeoutMs = kHastySilenceMilliseconds;
  hasty_ = std::make_unique<S3Client>(credentials_, nullptr, configuration);
  configuration.requestTimeoutMs = kPatientSilenceMilliseconds;
  patient_ = std::make_unique<S3Client>(credentials_, nullptr, configuration);
}

absl::Status S3Service::Attempt(std::string_view uri, Sender send) {
  const S3Credentials::Keys keys = credentials_->GetAWSCredentials();
  const auto client = [this]() -> const S3Client& {
    return retrier_.answered() ? *patient_ : *hasty_;
  };
  std::optional<Aws::S3::S3Error> error = send(client());
  if (error && MayRefuseKeys(*error)) {
    ABSL_ASSIGN_OR_RETURN(const bool renewed, credentials_->Renew(keys, uri));
    if (renewed) error = send(client());
  }
  if (!error) return absl::OkStatus();
  S3Description description = description_;
  description.anonymous = credentials_->GetAWSCredentials().IsEmpty();
  return ExplainS3Error(*error, uri, description);
}

}  // namespace podring::storage
