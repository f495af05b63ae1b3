#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <span>

#include "data/sampling/load.h"
#include "data/transforms/batcher.h"
#include "executor/engine/kernels/kernels.h"
#include "executor/engine/workers.h"
#include "executor/host/arena.h"
#include "models/graph/model.h"
#include "proto/control.pb.h"

namespace podring {

// What an executor computes with.
struct Resources {
  Workers& workers;
  proto::Isa isa = proto::PORTABLE;
  int64_t memory_bytes = 0;  // Left after the dataset.
};

// An INVALID_ARGUMENT that holding less data might avoid, and the test for one.
absl::Status MemoryShortage(std::string_view message);
bool LacksMemory(const absl::Status& status);

// What the compiled models of one command share: a model's state, its data and the executor's
// memory.
class Workspace {
 public:
  // `data` must outlive it. INVALID_ARGUMENT if the samples do not suit the model or the settings.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(const proto::Graph& graph,
                                                           const proto::TrainingSpec& training,
                                                           const LoadedData& data,
                                                           const Resources& resources);

  const Model& model() const { return model_; }
  const proto::TrainingSpec& training() const { return training_; }
  // By input.
  const std::vector<proto::Normalization>& normalizations() const { return normalizations_; }
  const LoadedData& data() const { return data_; }
  const Resources& resources() const { return resources_; }
  Batcher InputBatcher(int input, DType wanted) const;
  Batcher LabelBatcher(int label, const TensorType& wanted) const;
  Arena& arena() { return arena_; }
  std::span<float> state() { return state_; }
  // As in Pass. They must outlive the passes.
  std::span<const kernels::Embeddings> tables() const { return tables_; }
  void set_tables(std::span<const kernels::Embeddings> tables) { tables_ = tables; }

  // What the arena leaves of the executor's memory.
  int64_t spare_bytes() const { return resources_.memory_bytes - arena_.allocated_bytes(); }

  // Checks that the arena and `more_bytes` fit the executor's memory, and then loads the state.
  absl::Status Load(const absl::Cord& state, int64_t more_bytes = 0);

 private:
  Workspace(Model model, proto::TrainingSpec training, const LoadedData& data,
            const Resources& resources);

  absl::Status ResolveNormalizations();

  Model model_;
  proto::TrainingSpec training_;
  const LoadedData& data_;
  Resources resources_;
  std::vector<proto::Normalization> normalizations_;
  std::vector<std::optional<ImageMap>> label_maps_;
  Arena arena_;
  std::span<float> state_;
  std::span<const kernels::Embeddings> tables_;
};

}  // namespace podring
