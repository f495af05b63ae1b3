// How the settings of storage/s3_variables.h reach each process of a job.
#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>

#include "driver/clusters/launch_options.h"
#include "k8s/api/json.h"
#include "k8s/objects/objects.h"

namespace podring {

// Puts the launch's S3 settings in this process's environment, which local executors inherit. Call
// it before any thread starts.
void ExportS3Settings(LaunchOptions& launch);

// Adds this process's S3 settings to results of k8s::PodTemplate, except for what any of them sets
// up by itself, and logs their names. Each template then needs AttachCaBundle.
absl::Status PassS3Settings(std::span<k8s::Json* const> pod_templates);

// If the template is to get this machine's certificate authorities, adds their file to `data` and
// mounts it from there. `data` is to become the Secret `secret`.
absl::Status AttachCaBundle(k8s::Json& pod_template, const std::string& secret,
                            k8s::SecretData& data);

// Warns if the executors get a session token, which nothing can renew. INVALID_ARGUMENT if it is
// known to have expired. `executor_template` is null for local executors.
absl::Status CheckSessionToken(const k8s::Json& executor_template);

}  // namespace podring
