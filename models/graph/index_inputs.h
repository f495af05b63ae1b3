// Finds the float inputs that a model casts to indices, as in embedding(x.long()).
#pragma once

#include <set>

#include "proto/graph.pb.h"

namespace podring {

// Makes each input int64 that is only ever sliced, reshaped and cast to that, so that no id is
// rounded on its way in. Returns the ids of the other inputs of which some part is cast.
std::set<int> RetypeIndexInputs(proto::Graph& graph);

}  // namespace podring
