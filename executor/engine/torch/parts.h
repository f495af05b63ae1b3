// The parts of the LibTorch backend. All of them work on views of podring's own memory.
#pragma once

#include <memory>

#include "executor/engine/stage.h"
#include "executor/engine/torch/tensors.h"

namespace podring::libtorch {

std::unique_ptr<Stage> MakeStage(const Site& site);
std::unique_ptr<Stage> MakeProgramStage(const Site& site);

}  // namespace podring::libtorch
