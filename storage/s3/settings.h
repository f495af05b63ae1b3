#pragma once

#include <string>

#include "storage/s3_variables.h"

namespace podring::storage {

// Each is empty if neither a variable nor the profile sets it.
struct S3Settings {
  std::string endpoint;
  std::string region;
  std::string ca_bundle;
};

// Those of this process, unchecked. It contacts nothing.
S3Settings ReadS3Settings();

}  // namespace podring::storage
