// The parts of the LibTorch backend. All of them work on views of podring's own memory.
#pragma once

#include <memory>

#include "executor/engine/stage.h"
#include "executor/engine/torch/tensors.h"

namespace podring::libtorch {

std::unique_ptr<Stage> MakeStage(const StageContext& context);
std::unique_ptr<Stage> MakeProgramStage(const StageContext& context);

}  // namespace podring::libtorch
