#include "models/graph/batch_totals.h"

#include <algorithm>
#include <set>

#include "models/graph/program.h"

namespace podring {
namespace {

// Whether a call that feeds a total reads what an earlier node computes or changes.
bool TotalsReadEarlierNodes(const Model& model, const proto::Node& node) {
  const proto::Program& program = node.program();
  std::set<int> computed;
  for (int i = 0; i < std::min(program.inputs_size(), node.inputs_size()); ++i) {
    if (node.inputs(i) != 0) computed.insert(program.inputs(i).id());
  }
  bool reads = false;
  for (const proto::Call& call : program.calls()) {
    if (!call.feeds_total()) continue;
    ForEachArgument(call, [&](const proto::Argument& argument) {
      const Variable* variable = model.Find(argument.variable());
      reads = reads || (argument.has_value() && computed.contains(argument.value())) ||
              (variable != nullptr && variable->kind == proto::Variable::BUFFER);
    });
  }
  return reads;
}

}  // namespace

bool IsTotal(const proto::Call& call) {
  return call.results_size() == 1 && (call.reduction() == proto::Call::TOTAL_OF_SUMS ||
                                      call.reduction() == proto::Call::TOTAL_OF_MEANS);
}

int64_t TotalSize(const proto::Call& call) {
  return IsTotal(call) ? CountOf(DimsAt(call.results(0), 1)) : 0;
}

int64_t TotalsOffset(const Model& model, int node) {
  int64_t offset = 0;
  for (int index = 0; index < node; ++index) {
    for (const proto::Call& call : model.node(index).program().calls()) offset += TotalSize(call);
  }
  return offset;
}

TotalsPlan PlanTotals(const Model& model) {
  TotalsPlan plan = {.size = TotalsOffset(model, model.num_nodes())};
  int totals = 0;
  for (const proto::Node& node : model.nodes()) {
    plan.needs_layers = plan.needs_layers || TotalsReadEarlierNodes(model, node);
    for (const proto::Call& call : node.program().calls()) {
      // No chain of totals is longer than their count, whatever a file says.
      if (IsTotal(call)) plan.rounds = std::max(plan.rounds, std::clamp(call.round(), 1, ++totals));
    }
  }
  return plan;
}

bool ReadsWholeBatch(const proto::Graph& graph) {
  bool reads = false;
  for (const NodeList* nodes : {&graph.nodes(), &graph.scoring().nodes()}) {
    for (const proto::Node& node : *nodes) {
      for (const proto::Call& call : node.program().calls()) {
        reads = reads || call.reduction() != proto::Call::LOCAL ||
                std::ranges::any_of(call.arguments(), &proto::Argument::whole_batch);
      }
    }
  }
  return reads;
}

}  // namespace podring
