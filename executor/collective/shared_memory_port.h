#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>

#include "executor/collective/port.h"

namespace podring {

// Equal for processes that can open each other's inboxes. Empty if the system does not say.
// It names a kernel and a PID namespace, which is sound only among the children of one driver.
std::string SharedMemoryHostId();

// Links between processes on one host. Each has an inbox, with a queue for each peer to write.
// An inbox has no name in any file system, so however the processes end, nothing is left behind.
absl::StatusOr<std::unique_ptr<Port>> OpenSharedMemoryPort(int64_t generation);

}  // namespace podring
