#include "models/graph/freeze.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "common/text/quoted.h"
#include "common/text/spelling.h"
#include "models/graph/calls.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

using Names = std::set<std::string>;

absl::Status Unmatched(std::string_view pattern, const VariableList& variables) {
  std::vector<std::string_view> modules;
  for (const proto::Variable& variable : variables) {
    if (variable.unsaved()) continue;
    const std::string_view name = variable.name();
    modules.push_back(name.substr(0, name.find('.')));
    modules.push_back(ModuleOf(name));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "--freeze ", Quoted(pattern), " matches nothing in the model; give a module or a parameter, ",
      modules.empty() ? "" : absl::StrCat("such as ", Quoted(NearestWord(pattern, modules)), ", "),
      "with * for any part of its name"));
}

absl::StatusOr<Names> Choose(const VariableList& variables, std::string_view patterns) {
  Names chosen;
  if (absl::StripLeadingAsciiWhitespace(patterns).starts_with('!')) {
    for (const proto::Variable& variable : variables) chosen.insert(variable.name());
  }
  for (std::string_view pattern : absl::StrSplit(patterns, ',')) {
    pattern = absl::StripAsciiWhitespace(pattern);
    const bool excepts = absl::ConsumePrefix(&pattern, "!");
    const std::string contents = absl::StrCat(pattern, ".*");
    bool matched = false;
    for (const proto::Variable& variable : variables) {
      if (!Matches(pattern, variable) && !Matches(contents, variable)) continue;
      matched = true;
      if (excepts) {
        chosen.erase(variable.name());
      } else {
        chosen.insert(variable.name());
      }
    }
    if (!matched) return Unmatched(pattern, variables);
  }
  return chosen;
}

// Makes a norm use its running statistics, if they or all of its parameters are chosen. Returns the
// statistics that training then no longer changes.
Names SwitchNorms(proto::Function& function, const Names& chosen) {
  Names kept;
  Names read_elsewhere;
  auto& calls = *function.mutable_calls();
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    const std::string mean = ArgumentOf(*call, "running_mean").variable();
    const std::string variance = ArgumentOf(*call, "running_var").variable();
    const std::string bias = ArgumentOf(*call, "bias").variable();
    const bool affine_chosen = chosen.contains(ArgumentOf(*call, "weight").variable()) &&
                               (bias.empty() || chosen.contains(bias));
    if (mean.empty() || !(chosen.contains(mean) || affine_chosen) || !SwitchToEvaluation(*call)) {
      for (std::string& name : VariablesRead(*call)) read_elsewhere.insert(std::move(name));
      continue;
    }
    kept.insert({mean, variance});
    // Of calls that are joined, another may mix samples.
    const auto next = std::find_if_not(call + 1, calls.end(), std::mem_fn(&proto::Call::invariant));
    if (!call->joined() && (next == calls.end() || !next->joined()) &&
        ValuesRead(*call).size() == 1) {
      call->set_mixes_samples(false);
    }
  }
  std::erase_if(kept, [&](const std::string& name) { return read_elsewhere.contains(name); });
  return kept;
}

// A value in which no trained variable has a part needs no gradient. Joined calls count as one,
// since they may write to each other's results.
void DetachUnlearned(proto::Function& function, const Names& trained) {
  std::vector<std::vector<proto::Call*>> groups;
  for (proto::Call& call : *function.mutable_calls()) {
    if (call.invariant()) groups.push_back({&call});
  }
  for (proto::Call& call : *function.mutable_calls()) {
    if (call.invariant()) continue;
    if (!call.joined() || groups.empty()) groups.emplace_back();
    groups.back().push_back(&call);
  }
  std::set<int> learned;
  const auto learns = [&](const proto::Call* call) {
    return std::ranges::any_of(ValuesRead(*call), [&](int id) { return learned.contains(id); }) ||
           std::ranges::any_of(VariablesRead(*call),
                               [&](const std::string& name) { return trained.contains(name); });
  };
  for (const std::vector<proto::Call*>& group : groups) {
    const bool group_learns = std::ranges::any_of(group, learns);
    for (proto::Call* call : group) {
      for (proto::Value& result : *call->mutable_results()) {
        if (group_learns) {
          learned.insert(result.id());
        } else {
          result.clear_requires_grad();
        }
      }
    }
  }
}

}  // namespace

absl::StatusOr<proto::Graph> Freeze(proto::Graph graph, std::string_view patterns) {
  ABSL_ASSIGN_OR_RETURN(const Names chosen, Choose(graph.variables(), patterns));
  const Names statistics = SwitchNorms(*graph.mutable_training(), chosen);
  std::set<std::string_view> norms;
  for (const std::string& name : statistics) norms.insert(ModuleOf(name));

  Names trained;
  std::string last_frozen;
  for (proto::Variable& variable : *graph.mutable_variables()) {
    const std::string& name = variable.name();
    if (variable.kind() == proto::Variable::COUNTER) {
      if (norms.contains(ModuleOf(name))) variable.clear_per_step();
    } else if (variable.kind() == proto::Variable::BUFFER) {
      if (statistics.contains(name)) variable.set_kind(proto::Variable::FIXED);
    } else if (variable.kind() == proto::Variable::TRAINED && chosen.contains(name)) {
      variable.set_kind(proto::Variable::FIXED);
      last_frozen = ModuleOf(name);
    } else if (variable.kind() == proto::Variable::TRAINED) {
      trained.insert(name);
    }
  }
  if (trained.empty() && !last_frozen.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--freeze ", Quoted(patterns), " leaves nothing to train; add an exception, ",
                     "as in ", Quoted(absl::StrCat(patterns, ",!", last_frozen))));
  }
  DetachUnlearned(*graph.mutable_training(), trained);
  return graph;
}

}  // namespace podring
