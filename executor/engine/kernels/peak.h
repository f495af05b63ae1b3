#pragma once

#include "proto/job.pb.h"

namespace podring {

// The most float32 operations a second that the calling core does, measured for about 20 ms.
double PeakFlops(proto::Isa isa);

}  // namespace podring
