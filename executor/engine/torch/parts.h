// The parts of the LibTorch backend. All of them work on views of podring's own memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <memory>

#include "executor/engine/stage.h"

namespace podring::libtorch {

std::unique_ptr<Stage> MakeStage(const Site& site);

inline at::Tensor View(const float* data, at::IntArrayRef dims) {
  // ATen has no read-only tensor type.
  return at::from_blob(const_cast<float*>(data), dims, at::kFloat);
}

}  // namespace podring::libtorch
