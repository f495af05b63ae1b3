// Chooses among the tables of kernels that were compiled for each instruction set.
#pragma once

#include "executor/engine/kernels/kernels.h"
#include "proto/job.pb.h"

namespace podring {

const kernels::Table& WidestKernels(proto::Isa isa);

// For kernels that keep a batch of up to `capacity` samples in the vector lanes.
const kernels::Table& ChooseKernels(proto::Isa isa, int capacity);

}  // namespace podring
