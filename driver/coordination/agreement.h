#pragma once

#include <absl/status/status.h>

#include "driver/coordination/executor_pool.h"
#include "proto/control.pb.h"

namespace podring {

// DATA_LOSS if the checksums differ. It names the odd one out, or two that differ if there is no
// majority.
absl::Status CheckAgreement(const proto::Audit& audit, const ExecutorPool& pool);

}  // namespace podring
