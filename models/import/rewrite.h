// Changes to the complete calls of a traced function.
#pragma once

#include <cstdint>

#include "models/import/trace_analysis.h"
#include "proto/model.pb.h"

namespace podring {

// Removes torch.export's assertions about sizes and types, and the arithmetic that only they read.
// The calls need not be complete.
void DropAssertions(proto::Trace::Function& function);

// A model is fed float32, int64 or bool, whichever is nearest to what it takes.
std::string_view FedDtype(const proto::Value& input);
// Makes the function begin by converting the input from that.
void CastInput(proto::Trace::Function& function, const proto::Value& input);

// Gives each sample the batch's mean loss, so that batches of any sizes add up rightly.
void SpreadLoss(proto::Trace::Function& function);

// Removes the calls that only count steps, and returns what they add to each variable.
std::map<std::string, int64_t> ExtractCounters(proto::Trace::Function& function,
                                               const VariableList& variables);

// Whether the function has dropout or batch norm, and all of it is in evaluation mode.
bool WasTracedForEvaluation(const proto::Trace::Function& function);

// Takes a reshape to a first dim of `batch` for one that keeps the batch. It is only a guess.
void FreeBatchSize(proto::Trace::Function& function, int64_t batch);

// Turns each embedding_bag whose bags are all of one length into kEmbeddingBag. The function's
// calls are complete.
void GroupBags(proto::Trace::Function& function);

}  // namespace podring
