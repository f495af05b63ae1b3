// The limit on open files, whose usual soft value of 1,024 is too low for a large job's driver.
#pragma once

#include <absl/status/status.h>

namespace podring {

// Raises the process's soft limit to its hard one.
void RaiseOpenFileLimit();

// INVALID_ARGUMENT, with the fix, unless the limit leaves room for this many connections.
absl::Status CheckOpenFileLimit(int connections);

}  // namespace podring
