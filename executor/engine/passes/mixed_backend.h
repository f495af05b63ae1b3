#pragma once

#include <memory>

#include "executor/engine/stage.h"

namespace podring {

// The tuned backend, but for programs. Those go to `row_major`, a backend of one lane, and the
// batch is transposed on its way in and out.
std::unique_ptr<Backend> MakeMixedBackend(const BackendOptions& options,
                                          std::unique_ptr<Backend> row_major);

}  // namespace podring
