#pragma once

#include <memory>

#include "executor/engine/backends.h"
#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"
#include "proto/control.pb.h"

namespace podring {

const kernels::Table& ChooseKernels(proto::Isa isa, int capacity);
const kernels::Table& WidestKernels(proto::Isa isa);

// Fused stages on podring's vector kernels and oneDNN. Every choice follows from shapes and `isa`,
// never from timing, so a run can be repeated bit for bit.
std::unique_ptr<Backend> MakeTunedBackend(const BackendOptions& options);

}  // namespace podring
