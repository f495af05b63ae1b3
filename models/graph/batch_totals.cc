#include "models/graph/batch_totals.h"

#include <algorithm>

#include "models/graph/calls.h"

namespace podring {
bool IsTotal(const proto::Call& call) {
  return call.results_size() == 1 && (call.reduction() == proto::Call::TOTAL_OF_SUMS ||
                                      call.reduction() == proto::Call::TOTAL_OF_MEANS);
}

int64_t TotalSize(const proto::Call& call) {
  return IsTotal(call) ? CountOf(DimsAt(call.results(0), 1)) : 0;
}

int64_t TotalsOffset(const Model& model, int call) {
  int64_t offset = 0;
  for (int index = 0; index < call; ++index) offset += TotalSize(model.call(index));
  return offset;
}

TotalsPlan PlanTotals(const Model& model) {
  TotalsPlan plan = {.size = TotalsOffset(model, model.num_calls())};
  int totals = 0;
  for (const proto::Call& call : model.function().calls()) {
    // No chain of totals is longer than their count, whatever a file says.
    if (IsTotal(call)) plan.rounds = std::max(plan.rounds, std::clamp(call.round(), 1, ++totals));
    if (!call.feeds_total()) continue;
    for (const std::string& name : VariablesRead(call)) {
      plan.reads_buffers = plan.reads_buffers || model.Find(name)->kind == proto::Variable::BUFFER;
    }
  }
  return plan;
}

}  // namespace podring
