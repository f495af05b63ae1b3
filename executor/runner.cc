#include "executor/runner.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "executor/engine/backends.h"

namespace podring {
namespace {

// Rounded step by step as ToTensor and Normalize(0.5, 0.5) round them.
constexpr std::array<float, 256> kScaledPixels = [] {
  std::array<float, 256> scaled{};
  for (int byte = 0; byte < 256; ++byte) {
    scaled[byte] = (static_cast<float>(byte) / 255 - 0.5F) / 0.5F;
  }
  return scaled;
}();

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const proto::Graph& graph,
                                                       proto::TrainingSpec::Engine engine,
                                                       int capacity, const Dataset& dataset,
                                                       const Resources& resources) {
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(graph));
  if (model.shape(0) != dataset.shape || model.classes() < dataset.classes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model is for %v images in %d classes, but the data has %v images in %d; use data of "
        "the kind that the model was made for",
        model.shape(0), model.classes(), dataset.shape, dataset.classes));
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                        MakeBackend(engine, resources.isa, capacity));
  return std::unique_ptr<Runner>(
      new Runner(std::move(model), std::move(backend), capacity, resources));
}

Runner::Runner(Model model, std::unique_ptr<Backend> backend, int capacity,
               const Resources& resources)
    : model_(std::move(model)),
      memory_bytes_(resources.memory_bytes),
      backend_(std::move(backend)),
      plan_(model_, *backend_, arena_, resources.workers),
      state_(arena_.Allocate(model_.state_size())),
      pixels_(arena_.Allocate(capacity * model_.shape(0).size())),
      labels_(arena_.Allocate<int32_t>(capacity)) {}

absl::Status Runner::Load(const std::string& state) {
  if (arena_.allocated_bytes() > memory_bytes_) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model needs %d MiB on an executor that has %d MiB left after the data; lower "
        "--batch-size or raise --executor-memory",
        CeilDiv(arena_.allocated_bytes(), 1 << 20), memory_bytes_ >> 20));
  }
  if (state.size() != state_.size_bytes()) {
    return absl::InternalError("the driver sent a state that is not of the model's size");
  }
  std::memcpy(state_.data(), state.data(), state.size());
  return absl::OkStatus();
}

Score Runner::Forward(const Split& split, std::span<const int64_t> samples, Pass& pass) {
  const int64_t size = model_.shape(0).size();
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    std::ranges::transform(std::span(split.pixels).subspan(samples[i] * size, size),
                           &pixels_[i * size], [](uint8_t byte) { return kScaledPixels[byte]; });
    labels_[i] = split.labels[samples[i]];
  }
  pass.state = state_.data();
  pass.labels = labels_.first(samples.size());
  return plan_.Forward(pixels_.first(samples.size() * size), pass);
}

}  // namespace podring
