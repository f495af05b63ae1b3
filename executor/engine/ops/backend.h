#pragma once

#include <memory>

#include "executor/engine/stage.h"

namespace podring {

// Fused stages on podring's vector kernels and oneDNN. Every choice follows from shapes and `isa`,
// never from timing, so a run can be repeated bit for bit.
std::unique_ptr<Backend> MakeTunedBackend(const BackendOptions& options);

}  // namespace podring
