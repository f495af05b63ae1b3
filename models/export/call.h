// One call, as the function that translates its operation sees it.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string_view>
#include <variant>

#include "models/export/builder.h"
#include "proto/graph.pb.h"

namespace podring::onnx {

Dims DimsOf(const proto::Value& value);

// Arguments go by the names in the operation's schema. Each accessor throws a Refusal for an
// argument of another kind.
class Call {
 public:
  // Gives the tensor of an argument that is a value or a variable.
  using Lookup = absl::FunctionRef<Tensor(const proto::Argument&)>;

  Call(const proto::Call& call, std::string_view name, std::string_view detail, Lookup lookup,
       Builder& builder)
      : call_(call), name_(name), detail_(detail), lookup_(lookup), builder_(builder) {}

  // As in the table, so "add" also for aten::add_.Tensor.
  std::string_view name() const { return name_; }
  std::string_view detail() const { return detail_; }

  int num_results() const { return call_.results_size(); }
  Dims dims(int result = 0) const { return DimsOf(Result(result)); }
  Dtype dtype() const { return DtypeNamed(Result(0).dtype()); }
  // To compute the result in. Runtimes have little arithmetic on booleans and narrow integers.
  Dtype working_dtype() const { return IsReal(dtype()) ? dtype() : Dtype::kInt64; }

  // False for None too.
  bool Has(std::string_view name) const;
  const proto::Argument& Arg(std::string_view name) const;

  // The first argument, whatever its name.
  Tensor Self() const;
  // None gives a tensor without a name.
  Tensor Get(std::string_view name) const;
  Tensors List(std::string_view name) const;
  // A tensor or a number, as a tensor of this type, or else of the working type.
  Tensor Operand(std::string_view name, Dtype dtype) const;
  Tensor Operand(std::string_view name) const { return Operand(name, working_dtype()); }

  Size SizeOf(std::string_view name) const;
  int64_t Int(std::string_view name) const { return SizeOf(name).Fixed(); }
  // None gives none.
  Dims SizeList(std::string_view name) const;
  // A single one is repeated `count` times.
  Ints IntList(std::string_view name, int64_t count = 1) const;
  double Real(std::string_view name) const;
  // These two take None as false and as empty.
  bool Flag(std::string_view name) const;
  std::string_view Text(std::string_view name) const { return Arg(name).text(); }

  // An axis of a tensor of this rank, counted from the front.
  int64_t Axis(std::string_view name, int64_t rank) const;
  Ints Axes(std::string_view name, int64_t rank) const;

 private:
  const proto::Value& Result(int index) const;
  Tensor TensorOf(const proto::Argument& argument) const;

  const proto::Call& call_;
  std::string_view name_;
  std::string_view detail_;
  Lookup lookup_;
  Builder& builder_;
};

// A row of the tables in ops/.
struct Operation {
  enum class Result : uint8_t { kNew, kView };
  // Results are cast to the call's types afterwards. One that is left out is refused if it is read.
  using One = Tensor (*)(Builder&, const Call&);
  using Several = Tensors (*)(Builder&, const Call&);

  std::string_view names;  // In aten, with spaces between them. In-place twins are implied.
  std::variant<One, Several> translate;
  std::string_view detail;  // For a function that serves several rows; mostly ONNX's operator.
  // kView if it may share memory with the first argument.
  Result result = Result::kNew;
};
using Operations = std::span<const Operation>;

Operations CreationOps();
Operations ElementwiseOps();
Operations IndexingOps();
Operations NormalizationOps();
Operations ProductOps();
Operations RecurrentOps();
Operations ReductionOps();
Operations ShapeOps();
Operations WindowOps();

}  // namespace podring::onnx
