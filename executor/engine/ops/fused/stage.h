// One stage for any run of elementwise calls, broadcasts, slices, joins, reductions along a
// sample's axes and products within a sample. It finishes one block before it starts the next, so
// what lies between the calls never leaves the cache.
#pragma once

#include <memory>

#include "executor/engine/stage.h"

namespace podring::tuned {

bool CanFuse(const Model& model, int call);

std::unique_ptr<Stage> MakeFused(const StageContext& context);

}  // namespace podring::tuned
