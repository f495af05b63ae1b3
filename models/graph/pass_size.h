// How many samples a pass outside training takes. It follows from the graph alone, so that scores
// and predictions do not depend on the machine.
#pragma once

#include "proto/graph.pb.h"

namespace podring {

inline constexpr int kMostSamplesInPass = 64;  // More gain no speed.

// A power of two up to that, for which the values that are alive at once take at most 32 MiB, or 1.
int SamplesInPass(const proto::Graph& graph);

}  // namespace podring
