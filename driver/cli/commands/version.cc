#include "driver/cli/commands/version.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <curl/curl.h>
#include <grpcpp/grpcpp.h>
#include <openssl/crypto.h>
#include <sys/mman.h>

#include <fstream>
#include <sstream>

#include "common/os/subprocess.h"
#include "driver/clusters/local_cluster.h"

namespace podring {
namespace {

// The executor alone links the libraries that compute.
absl::StatusOr<std::string> ExecutorVersionText() {
  const std::string log = absl::StrCat("/proc/self/fd/", memfd_create("version", 0));
  const absl::StatusOr<pid_t> pid = Spawn({ExecutorProgram({}), "--version"}, {.log = log});
  if (!pid.ok()) return NoExecutorProgram(pid.status());
  ABSL_RETURN_IF_ERROR(Finish(*pid, {}).status());
  return (std::ostringstream() << std::ifstream(log).rdbuf()).str();
}

}  // namespace

std::string VersionText() {
  const absl::StatusOr<std::string> executor = ExecutorVersionText();
  return absl::StrCat("podring " PODRING_VERSION "\ngRPC ", grpc::Version(), "\nOpenSSL ",
                      OpenSSL_version(OPENSSL_VERSION_STRING), "\nlibcurl ",
                      curl_version_info(CURLVERSION_NOW)->version, "\n",
                      executor.value_or(absl::StrCat(executor.status().message(), "\n")));
}

}  // namespace podring
