// One computation of a strided program, forward and backward, on a few samples at a time.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "executor/engine/kernels/strided/table.h"
#include "executor/engine/stage.h"
#include "executor/engine/strided/ir/view.h"

namespace podring::strided {

// Where a buffer or its gradient is.
struct Place {
  enum Base : uint8_t { kNowhere, kFixed, kState, kUpdate, kScratch, kPartScratch, kBases };

  Base base = kNowhere;
  void* fixed = nullptr;
  int64_t offset = 0;
  int64_t sample_stride = 0;  // 0 if it is shared, or holds only the samples of one tile.

  bool exists() const { return base != kNowhere; }
};

struct Operand {
  enum Role : uint8_t {
    kInput,
    kAddedInput,    // Backward can only add to its gradient.
    kGradientOnly,  // An input whose values come by way of another operand.
    kOutput,
    kState,  // An output that is also an added input.
  };

  View view;
  Role role = kInput;

  // The rest is settled when the program is scheduled.
  bool has_gradient = false;
  bool accumulate = false;  // Whether backward adds to an input's gradient or overwrites it.
  Place values;
  Place gradient;
  Place part_gradient;  // If it is shared: where each part but the first sums its own samples'.

  bool read() const { return view.present() && role != kOutput; }
  bool written() const { return view.present() && (role == kOutput || role == kState); }
};

// One part's turn at some samples.
struct Frame {
  const Pass& pass;
  const kernels::StridedTable& kernels;
  Range samples;
  int part = 0;
  int parts = 1;
  std::array<float*, Place::kBases> bases = {};
  float* prepared = nullptr;  // What the op's Prepare has written.
  float* scratch = nullptr;   // The op's, for one call.
  float* gemm_scratch = nullptr;

  // Of the first of `samples`. Null for what does not exist.
  float* At(const Place& place, int64_t offset = 0) const {
    if (!place.exists()) return nullptr;
    float* base =
        place.base == Place::kFixed ? static_cast<float*>(place.fixed) : bases[place.base];
    return base + place.offset + samples.begin * place.sample_stride + offset;
  }
  float* Values(const Operand& operand) const { return At(operand.values, operand.view.offset); }
  float* Gradient(const Operand& operand) const {
    const bool own = part > 0 && operand.part_gradient.exists();
    return At(own ? operand.part_gradient : operand.gradient, operand.view.offset);
  }

  // Here `c` may also have contiguous columns, if there is no bias and nothing is packed.
  void Gemm(kernels::GemmArgs args) const;
  // Adds a matrix to another. Where that repeats its values, they get the sum.
  void AddTo(kernels::Matrix to, kernels::Matrix from, int64_t rows, int64_t columns) const;
};

inline kernels::Matrix Transposed(kernels::Matrix m) {
  return {.data = m.data, .row = m.column, .column = m.row};
}

// A view's last two dimensions, which are plain.
inline kernels::Matrix MatrixOf(const View& view, float* data) {
  return {.data = data, .row = view.stride(-2), .column = view.stride(-1)};
}

// Likewise, of the last three.
inline kernels::Image ImageOf(const View& view, float* data) {
  return {data, view.size(-3), view.size(-2), view.stride(-3), view.stride(-2)};
}

// What an op is compiled for.
struct Machine {
  const StageContext& context;
  const kernels::StridedTable& kernels;
};

class Op {
 public:
  struct Needs {
    int64_t prepared_floats = 0;
    int64_t scratch_floats = 0;
  };

  explicit Op(std::vector<Operand> operands) : operands(std::move(operands)) {}
  virtual ~Op() = default;

  // For `podring explain`.
  virtual std::string name() const = 0;
  // A stage has one heavy op. The others are cheap enough to be run again in backward.
  virtual bool heavy() const { return false; }
  // Whether it runs once for the whole batch though it writes samples.
  virtual bool takes_whole_batch() const { return false; }
  // Whether it has LibTorch compute on the batch.
  virtual bool delegates() const { return false; }
  // Whether it must run though nothing reads what it writes.
  virtual bool has_effect() const { return false; }
  // The fewest samples at once with which it is efficient.
  virtual int64_t least_samples() const { return 1; }
  // Whether backward reads the operand's values. Every operand's `has_gradient` is settled.
  virtual bool NeedsValues(int operand) const = 0;

  // Called once, when the operands have their places.
  virtual Needs Bind(const Machine& /*machine*/, int64_t /*most_samples*/) { return {}; }
  // Each part does its share of what all samples of a pass need, such as packing weights.
  virtual void Prepare(const Frame& /*frame*/, bool /*backward*/) {}
  virtual void Forward(const Frame& frame) = 0;
  virtual void Backward(const Frame& frame) = 0;

  std::vector<Operand> operands;  // Its result comes first, and then its main input.
  std::string layer;              // The module that it comes from.
  // Whether it belongs to the stage of the next heavy op, whose backward then runs it again.
  bool serves_next = false;

 protected:
  const View& view(int operand) const { return operands[operand].view; }
  bool HasGradient(int operand) const { return operands[operand].has_gradient; }
};

}  // namespace podring::strided
