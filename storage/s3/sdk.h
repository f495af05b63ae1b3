// What the S3 back end's parts need of the process.
#pragma once

#include <string>

namespace podring::storage {

// Starts the AWS SDK, which reads ~/.aws and contacts nothing. Later calls do nothing.
void StartAwsSdk();

// Empty if it is not set.
std::string Variable(const char* name);

// A setting of the chosen profile in ~/.aws/config. Empty if it is not set.
std::string ProfileValue(const char* key);

}  // namespace podring::storage
