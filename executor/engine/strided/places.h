// Where each buffer of a scheduled program is, and each gradient.
#pragma once

#include <span>

#include "executor/engine/strided/schedule.h"

namespace podring::strided {

// Sizes the stages' tiles, gives every operand its places, and binds the ops.
//
// Only what backward reads, and cannot cheaply compute again, gets memory of its own. What stays
// within a stage takes the room of one tile. All else takes turns in the scratch, which the
// program's stages therefore hand from one to the next.
void AssignPlaces(const Program& program, std::span<StagePlan> stages, const Machine& machine);

}  // namespace podring::strided
