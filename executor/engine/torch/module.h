// The entry point of libpodring_torch.so, the only code that links LibTorch.
#pragma once

#include "executor/engine/stage.h"

// The caller owns the result.
extern "C" podring::Backend* PodringNewTorchBackend(int capacity);
