#include "storage/s3/errors.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "common/text/quoted.h"
#include "storage/location.h"
#include "storage/posix.h"
#include "storage/s3/settings.h"
#include "storage/uri.h"

namespace podring::storage {
namespace {

using Code = absl::StatusCode;

// The SDK passes on libcurl's verdict only as text.
absl::Status ExplainNetworkError(std::string_view message, std::string_view uri,
                                 const S3Description& settings) {
  if (message.starts_with("curlCode: 60,")) {
    return BadFile(uri, absl::StrCat("the certificate of ", settings.server,
                                     " is not trusted or is for another name; name its authority's "
                                     "PEM file in ",
                                     kS3CaBundle));
  }
  if (message.starts_with("curlCode: 77,")) {
    return BadFile(uri, absl::StrCat("the certificate authorities cannot be read; name a PEM file "
                                     "in ",
                                     kS3CaBundle));
  }
  if (absl::StrContains(message, "wrong version number")) {
    return BadFile(uri, absl::StrCat(settings.server, " does not speak HTTPS; start ", kS3Endpoint,
                                     " with http://"));
  }
  return absl::UnavailableError(message);
}

absl::Status Refused(std::string_view name, std::string_view uri, const S3Description& settings) {
  const auto refused = [&](const auto&... words) {
    return Fault(Code::kPermissionDenied, uri, absl::StrCat(settings.server, words...));
  };
  if (settings.anonymous) {
    return refused(" denies access, and no keys were found; set ", kS3AccessKey, " and ",
                   kS3SecretKey);
  }
  if (name == "InvalidAccessKeyId") {
    return refused(" does not know the access key; check ", kS3AccessKey, " or fs.s3a.access.key");
  }
  if (name == "SignatureDoesNotMatch") {
    return refused(" refuses the secret key; check ", kS3SecretKey, " or fs.s3a.secret.key");
  }
  if (absl::StrContains(name, "Token")) {
    return refused(" refuses the session token; renew or unset ", kS3SessionToken);
  }
  if (name == "RequestTimeTooSkewed") return refused(" keeps another time; check both clocks");
  return refused(" denies access to these keys; check the bucket's policy");
}

}  // namespace

bool MayRefuseKeys(const Aws::S3::S3Error& error) {
  const int http = static_cast<int>(error.GetResponseCode());
  const std::string& name = error.GetExceptionName();
  // An expired token is a 400, which has no body, and so no name, in answer to HEAD.
  return http == 401 || http == 403 ||
         (http == 400 && (name.empty() || absl::StrContains(name, "Token")));
}

bool MayLackCall(const absl::Status& status) {
  return !status.ok() && !absl::IsInternal(status) && !absl::IsResourceExhausted(status);
}

absl::Status NoSuchObject(std::string_view uri) {
  return Fault(Code::kNotFound, uri, "no such object or prefix; check the path");
}

absl::Status ExplainS3Error(const Aws::S3::S3Error& error, std::string_view uri,
                            const S3Description& settings) {
  const int http = static_cast<int>(error.GetResponseCode());
  const std::string& name = error.GetExceptionName();
  const std::string answer = absl::StrCat("HTTP ", http, name.empty() ? "" : " ", name);
  if (error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    return ExplainNetworkError(error.GetMessage(), uri, settings);
  }
  if (error.GetResponseCode() == Aws::Http::HttpResponseCode::REQUEST_NOT_MADE) {
    return BadFile(uri, absl::StrCat("makes no valid request to ", settings.server,
                                     "; check the bucket, ", kS3Endpoint, " and ", kS3Region));
  }
  if (name == "NoSuchBucket" || name == "InvalidBucketName") {
    return Fault(Code::kNotFound, uri,
                 absl::StrCat(settings.server, " has no bucket ", Quoted(Location(uri).server),
                              "; create it or check its name"));
  }
  const auto& headers = error.GetResponseHeaders();
  if (const auto region = headers.find("x-amz-bucket-region"); (http == 301 || http == 400) &&
                                                               region != headers.end() &&
                                                               region->second != settings.region) {
    return BadFile(uri, absl::StrCat("is in the region ", Quoted(region->second), ", not ",
                                     Quoted(settings.region), "; set ", kS3Region));
  }
  if (http == 301 || name == "AuthorizationHeaderMalformed") {
    return BadFile(uri, absl::StrCat("is not in the region ", Quoted(settings.region), "; set ",
                                     kS3Region, " to the bucket's"));
  }
  if (http == 401 || http == 403 || name == "ExpiredToken" || name == "InvalidToken") {
    return Refused(name, uri, settings);
  }
  // MinIO loses parts if it crashes while it joins them.
  if (name == "NoSuchUpload" || name == "InvalidPart") {
    return Fault(Code::kAborted, uri, "its upload was dropped by the server; run again");
  }
  if (http == 404) return NoSuchObject(uri);
  if (http == 412 || http == 416) return Changed(uri);
  // MinIO calls a disk that fills during a request an internal error, and adds the cause.
  if (http == 507 || absl::StrContains(name, "QuotaExceeded") ||
      (http == 500 && absl::StrContains(error.GetMessage(), "no space left"))) {
    return Fault(Code::kResourceExhausted, uri,
                 absl::StrCat("cannot be written, as ", settings.server, " is full (", answer,
                              "); free some space or choose another place"));
  }
  // An error can also follow a 200, in the body.
  if ((http >= 500 && http != 501) || http < 300 || http == 408 || http == 429 ||
      name == "RequestTimeout") {
    return absl::UnavailableError(answer);
  }
  return BadFile(uri, absl::StrCat(settings.server, " answers ", answer,
                                   "; check the path, and that ", kS3Endpoint, " is an S3 API"));
}

}  // namespace podring::storage
