#pragma once

#include <cstdint>

#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// How many of a replica's `samples` a pass takes. A recommender's layers are small and its batches
// large, so it is bound by memory unless it goes forward and back a tile at a time, within the
// cache. It decides the order of sums, so it depends on no machine.
int TileOf(const Model& model, const proto::TrainingSpec& training, int samples);

}  // namespace podring
