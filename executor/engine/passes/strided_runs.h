// Part of the fusion pass: which calls go to strided stages.
#pragma once

#include <vector>

#include "executor/engine/passes/group.h"

namespace podring {

// A function uses them only if it has a product that no stage with the batch in the lanes takes,
// such as attention, a recurrent layer or a convolution along time, or if it convolves photos.
// They then take all that they can around it, but for the layers on flat
// samples and small images, which are faster in the lanes.
std::vector<Group> TakeStridedRuns(const Model& model, std::vector<Group> groups, bool lanes_idle);

// Has the lookups that such runs read write rows, which saves two changes of layout. The groups
// have their inputs.
void GiveEmbeddingsToStridedRuns(std::vector<Group>& groups);

}  // namespace podring
