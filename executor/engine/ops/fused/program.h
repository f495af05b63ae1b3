// What a fused stage runs on each block: a list of instructions over arrays of vectors.
//
// A view costs no instruction, since it only changes the indices by which the next one reads.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/ops/index_map.h"

namespace podring::tuned {

struct Program {
  using Code = kernels::Instruction::Code;
  using Dims = IndexMap::Dims;

  // An array with a vector for each value of a sample. It is a temporary unless one of these is
  // set.
  struct Slot {
    int64_t size = 0;
    std::optional<int> input;            // The id of a batch from another stage.
    const Variable* variable = nullptr;  // Its values are repeated in all lanes,
    std::vector<float> constant;         // and so are these.
  };
  struct View {
    int slot = 0;
    IndexMap map;
  };
  struct Step {
    kernels::Instruction instruction;
    View a;
    View b;  // `a` again, if the instruction takes one operand.
    View out;
  };

  // The methods that add instructions throw this at operands that do not fit each other.
  struct Unsupported : std::exception {};
  static void Require(bool holds) {
    if (!holds) throw Unsupported();
  }

  View Add(Slot slot, const Dims& dims);
  View Number(double value);
  View Unary(Code code, const View& x, kernels::Activation activation = {});
  // With broadcasting.
  View Binary(Code code, const View& x, const View& y);
  // The result keeps the axes, with a length of 1.
  View Reduce(Code code, const View& x, std::span<const int64_t> axes);
  // As torch.einsum, with a letter for each axis.
  View Contract(const View& x, std::string_view x_axes, const View& y, std::string_view y_axes,
                std::string_view result_axes);
  void Copy(const View& from, const View& to);

  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int> outputs;  // The slot of each of the stage's outputs.
};

}  // namespace podring::tuned
