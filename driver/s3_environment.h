// How the variables of data/storage/s3_settings.h reach each process of a job.
#pragma once

#include <absl/status/status.h>

#include <span>

#include "driver/launch_options.h"
#include "k8s/api/json.h"

namespace podring {

// Puts the launch's S3 settings in this process's environment, which local executors inherit. Call
// it before any thread starts.
void ExportS3Settings(LaunchOptions& launch);

// Adds this process's S3 variables to results of k8s::PodTemplate, except for what any of them sets
// up by itself, and logs their names.
absl::Status PassS3Variables(std::span<k8s::Json* const> pod_templates);

}  // namespace podring
