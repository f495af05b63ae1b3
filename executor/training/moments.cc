#include "executor/training/moments.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>
#include <vector>

#include "common/os/spool.h"
#include "common/text/quoted.h"

namespace podring {
namespace {

struct Moment {
  std::string_view key;
  float* kernels::Optimized::* array;
};

std::vector<Moment> MomentsUnder(const UpdateRule& rule) {
  std::vector<Moment> moments;
  if (rule.has_mean()) moments.push_back({MeanKey(rule.kind()), &kernels::Optimized::mean});
  if (rule.has_square()) moments.push_back({SquareKey(rule.kind()), &kernels::Optimized::square});
  return moments;
}

auto ParametersOf(const Model& model) {
  return std::views::filter(model.variables(), [](const Variable& variable) {
    return variable.trained() && !variable.range.empty();
  });
}

// Appends each of the parameter's moments to a spool of its own.
void AppendMoments(const Variable& parameter, Optimizer& optimizer, std::span<Spool> spools) {
  constexpr int64_t kFloatsAtOnce = 1 << 16;
  const UpdateRule& rule = optimizer.RuleOf(parameter);
  std::array<std::vector<float>, 3> pieces;
  for (int64_t first = parameter.range.begin; first < parameter.range.end; first += kFloatsAtOnce) {
    const Range range = {.begin = first,
                         .end = std::min(first + kFloatsAtOnce, parameter.range.end)};
    kernels::Optimized arrays = optimizer.ArraysAt(first, rule);
    if (parameter.table) {
      for (int i = 0; float** array : {&arrays.weights, &arrays.mean, &arrays.square}) {
        if (*array == nullptr) continue;
        pieces[i].assign(*array, *array + range.size());
        *array = pieces[i++].data();
      }
      optimizer.tables().CatchUpCopy(range, arrays);
    }
    for (int i = 0; const Moment& moment : MomentsUnder(rule)) {
      spools[i++].Append(
          {reinterpret_cast<const char*>(arrays.*moment.array), range.size() * sizeof(float)});
    }
  }
}

}  // namespace

absl::Status LoadMoments(const OptimizerState& state, const Model& model, Optimizer& optimizer) {
  for (const Variable& parameter : ParametersOf(model)) {
    const UpdateRule& rule = optimizer.RuleOf(parameter);
    for (const auto& [key, array] : MomentsUnder(rule)) {
      const safetensors::Tensor* tensor = state.Find(parameter.name, key);
      if (tensor == nullptr) continue;
      if (tensor->dtype != kFloat32 || tensor->shape != parameter.dims ||
          tensor->data.size() != parameter.range.size() * sizeof(float)) {
        return absl::InvalidArgumentError(absl::StrCat("the optimizer's ", key, " of ",
                                                       Quoted(parameter.name),
                                                       " is of another model; use this one's"));
      }
      CopyBytes(tensor->data, optimizer.ArraysAt(parameter.range.begin, rule).*array);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OptimizerState> CopyMoments(const Model& model, Optimizer& optimizer,
                                           int64_t steps) {
  std::array<Spool, 2> spools;
  for (const Variable& parameter : ParametersOf(model)) AppendMoments(parameter, optimizer, spools);
  std::array<absl::Cord, 2> rest;
  for (size_t i = 0; i < rest.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(rest[i], spools[i].Finish());
  }

  OptimizerState state;
  for (const Variable& parameter : ParametersOf(model)) {
    const UpdateRule& rule = optimizer.RuleOf(parameter);
    const size_t bytes = parameter.range.size() * sizeof(float);
    state.SetSteps(parameter.name, rule.key().earlier_steps + steps);
    for (int i = 0; const Moment& moment : MomentsUnder(rule)) {
      state.Add(parameter.name, moment.key,
                {.dtype = std::string(kFloat32),
                 .shape = parameter.dims,
                 .data = rest[i].Subcord(0, bytes)});
      rest[i++].RemovePrefix(bytes);
    }
  }
  return state;
}

}  // namespace podring
