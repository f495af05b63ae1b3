#include "storage/s3/sdk.h"

#include <absl/base/no_destructor.h>
#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>

#include <cstdlib>
#include <memory>
#include <mutex>

namespace podring::storage {
namespace {

// The SDK is never shut down, as other threads may be using it at exit.
void InitSdk() {
  namespace io = Aws::Crt::Io;
  Aws::SDKOptions options;
  options.httpOptions.installSigPipeHandler = true;
  // The SDK's own event loop has threads for all the host's cores, and waits for its users at exit.
  options.ioOptions.clientBootstrap_create_fn = [] {
    static absl::NoDestructor<io::EventLoopGroup> loop(1);
    static absl::NoDestructor<io::DefaultHostResolver> resolver(*loop, /*maxHosts=*/8,
                                                                /*maxTTL=*/30);
    static const absl::NoDestructor bootstrap(
        std::make_shared<io::ClientBootstrap>(*loop, *resolver));
    return *bootstrap;
  };
  Aws::InitAPI(options);
}

}  // namespace

void StartAwsSdk() {
  static std::once_flag once;
  std::call_once(once, InitSdk);
}

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string ProfileValue(const char* key) {
  StartAwsSdk();
  return Aws::Config::GetCachedConfigValue(Aws::Auth::GetConfigProfileName(), key);
}

}  // namespace podring::storage
