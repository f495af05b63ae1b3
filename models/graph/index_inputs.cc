#include "models/graph/index_inputs.h"

#include <algorithm>
#include <vector>

#include "models/graph/calls.h"

namespace podring {
namespace {

// What a function does with an input, and with the views of it.
struct InputUses {
  std::vector<proto::Value*> views;
  bool as_indices = false;
  bool as_reals = false;

  void Follow(int input, proto::Function& function) {
    std::set<int> parts = {input};
    const auto is_part = [&](int id) { return parts.contains(id); };
    for (proto::Call& call : *function.mutable_calls()) {
      const int64_t reads = std::ranges::count_if(ValuesRead(call), is_part);
      if (reads == 0) continue;
      const bool first = reads == 1 && call.arguments(0).has_value() &&
                         is_part(call.arguments(0).value()) && !call.results().empty();
      if (first && IsOneOf(call, {"to", "_to_copy"}) && call.results(0).dtype().starts_with('I')) {
        as_indices = true;
      } else if (first && IsOneOf(call, {"alias", "chunk", "clone", "contiguous", "flatten",
                                         "narrow", "permute", "reshape", "select", "slice", "split",
                                         "split_with_sizes", "squeeze", "t", "transpose", "unbind",
                                         "unsqueeze"})) {
        for (proto::Value& result : *call.mutable_results()) {
          parts.insert(result.id());
          views.push_back(&result);
        }
      } else {
        as_reals = true;
      }
    }
    as_reals = as_reals || std::ranges::any_of(function.outputs(), is_part, &proto::Value::id);
  }
};

}  // namespace

std::set<int> RetypeIndexInputs(proto::Graph& graph) {
  std::set<int> mixed;
  for (proto::Value& input : *graph.mutable_inputs()) {
    if (input.dtype() != kFloat32) continue;
    InputUses uses = {.views = {&input}};
    uses.Follow(input.id(), *graph.mutable_training());
    uses.Follow(input.id(), *graph.mutable_prediction());
    if (graph.has_scoring()) uses.Follow(input.id(), *graph.mutable_scoring());
    if (uses.as_indices && uses.as_reals) mixed.insert(input.id());
    if (!uses.as_indices || uses.as_reals) continue;
    for (proto::Value* view : uses.views) {
      view->set_dtype(kInt64);
      view->clear_requires_grad();
    }
  }
  return mixed;
}

}  // namespace podring
