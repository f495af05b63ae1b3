#include "executor/training/workspace.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "common/os/spool.h"
#include "data/transforms/label_maps.h"
#include "data/transforms/normalization.h"

namespace podring {
namespace {

constexpr std::string_view kLacksMemory = "podring/lacks-memory";

}  // namespace

absl::Status MemoryShortage(std::string_view message) {
  absl::Status refusal = absl::InvalidArgumentError(message);
  refusal.SetPayload(kLacksMemory, absl::Cord());
  return refusal;
}

bool LacksMemory(const absl::Status& status) { return status.GetPayload(kLacksMemory).has_value(); }

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(const proto::Graph& graph,
                                                             const proto::TrainingSpec& training,
                                                             const LoadedData& data,
                                                             const Resources& resources) {
  if (training.replicas() < 1 || training.batch_size() < 1) {
    return absl::InternalError("the driver sent a job without replicas or a batch size");
  }
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(graph));
  const auto size = [](const proto::Value& input) { return CountOf(DimsOfSample(input)); };
  if (!std::ranges::equal(graph.inputs(), std::span(data.types).first(data.schema.inputs_size()),
                          {}, size, &TensorType::size)) {
    return absl::InvalidArgumentError(
        "the data's samples are not of the model's size; use data of the kind that the model was "
        "made for");
  }
  std::unique_ptr<Workspace> workspace(new Workspace(std::move(model), training, data, resources));
  ABSL_ASSIGN_OR_RETURN(workspace->label_maps_, LabelMaps(graph, training, data.schema));
  ABSL_RETURN_IF_ERROR(CheckJitter(training.augmentation(), data));
  ABSL_RETURN_IF_ERROR(workspace->ResolveNormalizations());
  return workspace;
}

Workspace::Workspace(Model model, proto::TrainingSpec training, const LoadedData& data,
                     const Resources& resources)
    : model_(std::move(model)),
      training_(std::move(training)),
      data_(data),
      resources_(resources),
      state_(arena_.Allocate(model_.state_size())) {}

absl::Status Workspace::ResolveNormalizations() {
  const int inputs = model_.graph().inputs_size();
  for (int input = 0; input < inputs; ++input) {
    const bool has_ids = model_.graph().inputs(input).dtype() != kFloat32 ||
                         (inputs > 1 && data_.schema.inputs(input).type() != proto::Field::REALS);
    const proto::Normalization& asked = input < training_.input_normalizations_size()
                                            ? training_.input_normalizations(input)
                                            : training_.normalization();
    ABSL_ASSIGN_OR_RETURN(normalizations_.emplace_back(),
                          has_ids ? NoNormalization() : ResolveNormalization(asked, data_, input));
  }
  return absl::OkStatus();
}

Batcher Workspace::InputBatcher(int input, DType wanted) const {
  const Shape image = AugmentedShape(data_.schema);
  return Batcher(
      {.field = static_cast<size_t>(input),
       .held = data_.types[input],
       .wanted = wanted,
       .normalization =
           wanted == DType::kFloat32 ? std::optional(normalizations_[input]) : std::nullopt,
       .augmentation = training_.augmentation(),
       .image = image.plane() > 1 && data_.types[input].shape() == image ? image : Shape(),
       .has_label_map = std::ranges::any_of(
           label_maps_, [](const std::optional<ImageMap>& map) { return map && !map->padding; })});
}

// Images that are stored as HxWxC reach the model as CxHxW. Labels that are stored so follow them
// if the loss takes that order.
Batcher Workspace::LabelBatcher(int label, const TensorType& wanted) const {
  const size_t field = data_.schema.inputs_size() + label;
  const std::vector<int64_t>& stored = data_.types[field].dims;
  const bool interleaved = stored.size() == 3 && stored != wanted.dims &&
                           wanted.dims == std::vector{stored[2], stored[0], stored[1]};
  return Batcher({.field = field,
                  .held = data_.types[field],
                  .wanted = wanted.dtype,
                  .augmentation = training_.augmentation(),
                  .image = AugmentedShape(data_.schema),
                  .map = label < std::ssize(label_maps_) ? label_maps_[label] : std::nullopt,
                  .interleaved = interleaved ? stored[2] : 1});
}

absl::Status Workspace::Load(const absl::Cord& state, int64_t more_bytes) {
  if (spare_bytes() < more_bytes) {
    return MemoryShortage(absl::StrFormat(
        "the model needs %d MiB on an executor that has %d MiB left after the data; lower "
        "--batch-size or raise --executor-memory",
        CeilDiv(arena_.allocated_bytes() + more_bytes, 1 << 20), resources_.memory_bytes >> 20));
  }
  if (state.size() != state_.size_bytes()) {
    return absl::InternalError("the driver sent a state that is not of the model's size");
  }
  CopyBytes(state, state_.data());
  return absl::OkStatus();
}

}  // namespace podring
