// An op recognizes a pattern of ATen calls, and builds the tuned stage that computes it. Every
// choice follows from shapes and the instruction set, never from timing, so runs repeat bit for
// bit.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "executor/engine/stage.h"
#include "models/graph/builder.h"

namespace podring {

// What the ops compute with.
struct Target {
  Layout lanes;  // Of the values that have the batch in the vector lanes.
};

// A call that an op may take: its first tensor and its one result are float32 batches, and stages
// may be cut on both sides of it.
class CallView {
 public:
  using Dims = std::vector<int64_t>;

  static std::optional<CallView> At(const Model& model, int index, Target target);

  int index() const { return index_; }
  const Target& target() const { return target_; }
  bool training() const { return model_->training(); }
  bool Is(std::initializer_list<std::string_view> ops) const { return IsOneOf(call(), ops); }

  // Of the first tensor and of the result. Dims are a sample's.
  int input_id() const { return input_id_; }
  int output_id() const { return call().results(0).id(); }
  const Dims& input() const { return input_; }
  const Dims& output() const { return output_; }

  // Arguments go by the names in the operation's schema.
  const proto::Argument& Arg(std::string_view name) const { return ArgumentOf(call(), name); }
  std::optional<double> Number(std::string_view name) const { return NumberOf(Arg(name)); }
  // A setting that is the same along both axes, or -1.
  int Square(std::string_view name, int if_empty = -1) const;
  // None unless it is a float32 batch that another stage computes.
  std::optional<Dims> BatchDims(const proto::Argument& argument) const;
  // Null unless it is a variable of the state that training's forward pass leaves alone.
  const Variable* Parameter(std::string_view name) const;
  // Null unless it is a variable of the state whose gradient or next value only this call writes.
  const Variable* OwnVariable(std::string_view name) const;
  // Whether `weight` is such a variable of these dims, and `bias` is one by channel or is absent.
  bool HasWeights(const Dims& weight) const;
  // The window of a pooling that gives the call's output.
  std::optional<Window> PoolingWindow() const;

  // The next call, if nothing else reads this one's result. A stage may then compute both.
  std::optional<CallView> OnlyReader() const { return OnlyReaderOf(*model_, index_, target_); }
  static std::optional<CallView> OnlyReaderOf(const Model& model, int index, Target target);

  const proto::Call& call() const { return model_->call(index_); }

 private:
  CallView(const Model& model, int index, Target target)
      : model_(&model), index_(index), target_(target) {}

  const Model* model_;
  int index_;
  Target target_;
  int input_id_ = 0;
  Dims input_;
  Dims output_;
};

// What an op makes of a call and of any that it fuses with that.
struct Match {
  enum class Layouts : uint8_t { kRowMajor, kLanes, kRowsToLanes };

  // Null if the result is the first tensor's values under other dims.
  std::function<std::unique_ptr<Stage>(const StageContext&)> make;
  std::vector<int>
      inputs;  // The ids of the values that the stage reads. Default: the first tensor.
  std::optional<CallView> last;  // Of the calls that it computes, if there are several.
  Layouts layout = Layouts::kLanes;
  // Whether it has weights, and so gains enough to pay for moving a batch out of LibTorch and back.
  bool heavy = false;
  // Whether backward may write the first input's gradient over that input.
  bool gradient_in_place = false;
  bool keeps_output = false;  // Whether backward reads the outputs' values.
  std::vector<int> bypassed;  // Earlier calls whose work it does itself.
};

// For Match::make. The stage's constructor takes the context and then these settings.
template <typename TunedStage, typename... Settings>
auto Making(const Settings&... settings) {
  return [=](const StageContext& context) -> std::unique_ptr<Stage> {
    return std::make_unique<TunedStage>(context, settings...);
  };
}

// What the first op that takes the call makes of it. Without one, the call is LibTorch's.
std::optional<Match> MatchOp(const Model& model, int index, Target target);

}  // namespace podring
