// The stage that the layout pass puts between two others that keep a value in different layouts.
#pragma once

#include <memory>

#include "executor/engine/stage.h"

namespace podring::tuned {

// One of its input and its output is row-major, and the other has the batch in the lanes.
std::unique_ptr<Stage> MakeReorder(const StageContext& context);

}  // namespace podring::tuned
