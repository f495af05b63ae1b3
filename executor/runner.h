#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <string>

#include "data/load.h"
#include "executor/engine/plan.h"
#include "proto/control.pb.h"

namespace podring {

// What an executor computes with.
struct Resources {
  Workers& workers;
  proto::Isa isa = proto::PORTABLE;
  int64_t memory_bytes = 0;  // Left after the dataset.
};

// A model, ready to run on batches of a dataset. Training and evaluation share it.
class Runner {
 public:
  // `capacity` is the most samples that a pass will have.
  static absl::StatusOr<std::unique_ptr<Runner>> Create(const proto::Graph& graph,
                                                        const proto::TrainingSpec& training,
                                                        int capacity, const LoadedData& data,
                                                        const Resources& resources);

  const Model& model() const { return model_; }
  const Backend& backend() const { return *backend_; }
  Plan& plan() { return plan_; }
  Arena& arena() { return arena_; }
  std::span<float> state() { return state_; }

  // Checks that everything in the arena fits the executor's memory, and then loads the state.
  absl::Status Load(const std::string& state);

  // What the arena leaves of the executor's memory.
  int64_t spare_bytes() const { return memory_bytes_ - arena_.allocated_bytes(); }

  // Gathers `samples` and fills in the pass's state and labels.
  Score Forward(std::span<const Sample> samples, Pass& pass);

 private:
  Runner(Model model, std::unique_ptr<Backend> backend, int replicas, int capacity, ValueType type,
         const Resources& resources);

  Model model_;
  ValueType type_;
  int64_t memory_bytes_;
  Arena arena_;
  std::unique_ptr<Backend> backend_;
  Plan plan_;
  std::span<float> state_;
  std::span<float> pixels_;
  std::span<int32_t> labels_;
};

}  // namespace podring
