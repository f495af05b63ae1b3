// Finds the calls of a traced function that compute its loss, and says how they treat the batch.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "models/import/trace_analysis.h"

namespace podring {

// The values of the `reduction` argument of ATen's losses.
enum LossReduction : uint8_t { kReduceNone = 0, kReduceMean = 1, kReduceSum = 2 };

// By call: whether one of the values depends on it, also through a write in place, or whether it
// writes to some of this `storage`.
std::vector<bool> CallsBehind(const TraceAnalysis& analysis, std::set<int> values,
                              std::set<int> storage = {});

// The id of the loss as one number, before SpreadLoss gave it to each sample.
int ScalarLoss(const TraceAnalysis& analysis);

// By call: whether the loss depends on it and the outputs do not.
std::vector<bool> LossCalls(const TraceAnalysis& analysis);

// The inputs, the labels and every result, by id.
std::map<int, const proto::Value*> TypesOf(const TraceAnalysis& analysis);

// How many of the value's dimensions grow with the batch.
int BatchDims(const proto::Value& value);

bool HoldsReals(const proto::Value& value);

// Whether the call is one of ATen's losses, with this reduction.
bool IsLossWith(const proto::Call& call, LossReduction reduction);

// Whether a call such as aten::sum has no `dim`, or a `dim` that includes the first.
bool ReducesFirstDim(const proto::Call& call, const proto::Value& input);

}  // namespace podring
