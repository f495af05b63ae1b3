// The values on which an all-reduce takes the steps of its schedule. Frames are cut, sent and
// awaited alike for both kinds.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "executor/collective/row_sum.h"
#include "executor/collective/schedule.h"

namespace podring {

class Operands {
 public:
  enum class Received { kPart, kAll, kMalformed };

  virtual ~Operands() = default;

  // The hosted replicas' values are ready.
  virtual void Begin() = 0;
  // Takes a step of kAdd or kCopy.
  virtual void Compute(const Step& step) = 0;
  // What a step sends. It is valid until the next call on any Operands.
  virtual std::span<const float> Outgoing(const Step& step) = 0;
  // Stores a frame that a step receives, after `offset` floats of earlier ones.
  virtual Received Store(const Step& step, int64_t offset, std::span<const float> frame) = 0;
  // Takes a step of kAdd whose operand is this frame, to save storing it. False if it cannot.
  virtual bool AddFrame(const Step& step, std::span<const float> frame) = 0;
};

// One chunk of a segment.
class DenseOperands final : public Operands {
 public:
  // `slots` are the chunk's places: in the `hosted` replicas' arrays, and then in scratch memory. A
  // bf16 chunk passes through `staged`, which has kChunkFloats, on its way to or from a link.
  DenseOperands(const Segment& chunk, Range hosted, std::vector<float*> slots, float* staged)
      : chunk_(chunk), hosted_(hosted), slots_(std::move(slots)), staged_(staged) {}

  void Begin() override;
  void Compute(const Step& step) override;
  std::span<const float> Outgoing(const Step& step) override;
  Received Store(const Step& step, int64_t offset, std::span<const float> frame) override;
  bool AddFrame(const Step& step, std::span<const float> frame) override;

 private:
  int64_t floats() const { return chunk_.range.size(); }
  size_t wire_floats() const { return chunk_.bf16 ? CeilDiv(floats(), 2) : floats(); }
  void Add(const float* operand, float* sum) const;

  Segment chunk_;
  Range hosted_;
  std::vector<float*> slots_;
  float* staged_;
};

// The lists of embedding rows, which go by subtrees and not by slots.
class RowOperands final : public Operands {
 public:
  RowOperands(RowSum& rows, Range hosted) : rows_(rows), hosted_(hosted) {}

  void Begin() override;
  void Compute(const Step& step) override;
  std::span<const float> Outgoing(const Step& step) override { return rows_.Pack(step.replicas); }
  Received Store(const Step& step, int64_t offset, std::span<const float> frame) override;
  bool AddFrame(const Step& /*step*/, std::span<const float> /*frame*/) override { return false; }

 private:
  RowSum& rows_;
  Range hosted_;
};

}  // namespace podring
