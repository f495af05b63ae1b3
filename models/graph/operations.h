#pragma once

#include <cstdint>

#include "models/graph/model.h"

namespace podring {

// The multiplications and additions that one sample takes in training, were convolutions and linear
// layers computed directly: forward, and backward for each gradient that is needed. Other layers
// are not counted.
int64_t TrainingOperations(const Model& model);

// Whether it multiplies matrices in other ways too, as recurrent layers and attention do.
bool HasUncountedProducts(const Model& model);

}  // namespace podring
