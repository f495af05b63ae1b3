// Spark's properties for Hadoop's S3A connector.
#pragma once

#include "driver/clusters/launch_options.h"
#include "driver/spark/configuration.h"

namespace podring::spark {

// Sets the variables of storage/s3/settings.h for the driver and for both kinds of pod, whose
// other settings must have been taken. Errors go to the configuration's status.
void TakeS3Settings(Configuration& configuration, LaunchOptions& launch);

}  // namespace podring::spark
