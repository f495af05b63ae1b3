#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>

namespace podring {

// Calls work(i) for each i in [0, count), in rising order on up to `threads` threads, this one
// included. A failure keeps later calls from starting, and the error is that of the lowest i, so
// it does not depend on timing.
absl::Status ParallelFor(int64_t count, int threads, absl::FunctionRef<absl::Status(int64_t)> work);

}  // namespace podring
