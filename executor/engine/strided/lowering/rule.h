// A rule lowers one family of ATen calls.
#pragma once

#include <absl/functional/function_ref.h>

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "executor/engine/strided/lowering/builder.h"
#include "models/graph/calls.h"

namespace podring::strided {

using Views = std::vector<View>;

// Throws Unsupported unless each dimension is fixed, or a multiple of the batch.
Extents ExtentsOf(const proto::Value& value);

// The sum of some neighbouring inputs, over `divisor`.
std::vector<WeightedInput> MeanOf(Range inputs, int64_t divisor);

// A call, as a rule sees it. Arguments go by the names in its schema. A method throws Unsupported
// if one is not of the kind that it reads.
class Call {
 public:
  Call(const Model& model, const proto::Call& call,
       absl::FunctionRef<View(const proto::Argument&)> read)
      : model_(model), call_(call), read_(read) {}

  const Model& model() const { return model_; }
  const proto::Call& proto() const { return call_; }
  bool Is(std::initializer_list<std::string_view> names) const { return IsOneOf(call_, names); }

  const proto::Argument& Arg(std::string_view name) const { return ArgumentOf(call_, name); }
  bool Has(std::string_view name) const {
    return Arg(name).kind_case() != proto::Argument::KIND_NOT_SET;
  }

  // A number comes as a constant, and None as an absent view.
  View Tensor(std::string_view name) const { return Has(name) ? read_(Arg(name)) : View(); }
  View Tensor(int position) const {
    Require(position < call_.arguments_size());
    return read_(call_.arguments(position));
  }
  View Self() const { return Tensor(0); }
  Views Tensors(std::string_view name) const;

  double Number(std::string_view name) const;
  int64_t Integer(std::string_view name) const;
  std::vector<int64_t> Integers(std::string_view name) const;  // Of a list, or of one.
  // From the front, among `rank`.
  int Axis(std::string_view name, int rank) const { return Axes(name, rank).at(0); }
  std::vector<int> Axes(std::string_view name, int rank) const;

  Extents Result(int index = 0) const { return ExtentsOf(call_.results(index)); }
  DType ResultType() const { return ParseDType(call_.results(0).dtype()); }
  DType TypeOf(const proto::Argument& argument) const;
  DropoutSpec Dropout(double probability) const {
    Require(probability >= 0 && probability < 1);
    return {.probability = probability, .id = call_.results(0).id()};
  }

 private:
  const Model& model_;
  const proto::Call& call_;
  absl::FunctionRef<View(const proto::Argument&)> read_;
};

struct Rule {
  enum Gives : uint8_t {
    kFloats,
    kMasks,   // Or floats.
    kCopies,  // Values as they are given, of any dtype,
    kViews,   // and perhaps in the memory of the first argument.
  };

  std::string_view names;  // With spaces between them. Each stands for its twin in place too.
  Views (*lower)(Builder&, const Call&);
  Gives gives = kFloats;
};

std::span<const Rule> ShapeRules();
std::span<const Rule> ElementwiseRules();
std::span<const Rule> ReductionRules();
std::span<const Rule> LayerRules();
std::span<const Rule> WindowRules();
std::span<const Rule> ResamplingRules();

}  // namespace podring::strided
