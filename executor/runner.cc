#include "executor/runner.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <cstring>
#include <utility>

#include "executor/engine/backends.h"

namespace podring {
namespace {

// Rounds as ToTensor and Normalize(0.5, 0.5) do, in any instruction set.
#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void ScalePixels(const uint8_t* bytes, int64_t count, float* scaled) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) scaled[i] = (static_cast<float>(bytes[i]) / 255 - 0.5F) * 2;
}

void Prefetch(const uint8_t* bytes, int64_t count) {
  for (int64_t i = 0; i < count; i += 64) __builtin_prefetch(bytes + i);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const proto::Graph& graph,
                                                       const proto::TrainingSpec& training,
                                                       int capacity, const LoadedData& data,
                                                       const Resources& resources) {
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(graph));
  if (model.shape(0) != data.shape || model.shape(model.num_nodes()).size() < data.classes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model is for %v images in %d classes, but the data has %v images in %d; use data of "
        "the kind that the model was made for",
        model.shape(0), model.shape(model.num_nodes()).size(), data.shape, data.classes));
  }
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      MakeBackend(training.engine(), resources.isa, capacity, model.has_programs()));
  return std::unique_ptr<Runner>(new Runner(std::move(model), std::move(backend),
                                            training.replicas(), capacity, data.type, resources));
}

Runner::Runner(Model model, std::unique_ptr<Backend> backend, int replicas, int capacity,
               ValueType type, const Resources& resources)
    : model_(std::move(model)),
      type_(type),
      memory_bytes_(resources.memory_bytes),
      backend_(std::move(backend)),
      plan_(model_, *backend_, replicas, arena_, resources.workers),
      state_(arena_.Allocate(model_.state_size())),
      pixels_(arena_.Allocate(capacity * model_.shape(0).size())),
      labels_(arena_.Allocate<int32_t>(capacity)) {}

absl::Status Runner::Load(const std::string& state) {
  if (spare_bytes() < 0) {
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

Score Runner::Forward(std::span<const Sample> samples, Pass& pass) {
  const int64_t size = model_.shape(0).size();
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    // Shuffled samples come from main memory, and the hardware cannot guess which is next.
    if (i + 2 < std::ssize(samples)) Prefetch(samples[i + 2].values, size);
    if (type_ == ValueType::kByte) {
      ScalePixels(samples[i].values, size, &pixels_[i * size]);
    } else {
      std::memcpy(&pixels_[i * size], samples[i].values, size * sizeof(float));
    }
    labels_[i] = samples[i].label;
  }
  pass.state = state_.data();
  pass.labels = labels_.first(samples.size());
  return plan_.Forward(pixels_.first(samples.size() * size), pass);
}

}  // namespace podring
