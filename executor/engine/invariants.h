// Calls that depend only on parameters and the batch size are repeated by whoever needs them.
#pragma once

#include <set>
#include <vector>

#include "models/graph/calls.h"
#include "models/graph/model.h"

namespace podring {

// These calls and the invariant ones behind them, in order.
inline std::vector<int> WithInvariants(const Model& model, std::set<int> calls) {
  // From the last, so that the calls that are added on the way are visited too.
  for (auto index = calls.rbegin(); index != calls.rend(); ++index) {
    for (const int id : ValuesRead(model.call(*index))) {
      const int writer = model.writer(id);
      if (writer >= 0 && model.call(writer).invariant()) calls.insert(writer);
    }
  }
  return {calls.begin(), calls.end()};
}

}  // namespace podring
