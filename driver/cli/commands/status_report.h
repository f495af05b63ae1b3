// What `podring status` prints. Later versions may add keys to the JSON; a change to the meaning of
// one raises format_version.
#pragma once

#include <span>
#include <string>

#include "k8s/job_list.h"
#include "k8s/job_status.h"

namespace podring {

struct ListedJob {
  k8s::FoundJob job;
  k8s::JobStatus status;
};

std::string StatusText(std::span<const ListedJob> jobs);
std::string StatusJson(std::span<const ListedJob> jobs);

}  // namespace podring
