// engine_probe: runs one piece of the engine on files, for tests/parity to compare with PyTorch.

#include <absl/status/status_macros.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>

#include "data/storage/storage.h"
#include "executor/engine/backends.h"
#include "executor/engine/isa.h"
#include "executor/runner.h"
#include "models/safetensors.h"
#include "models/zoo.h"

namespace podring {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 30;

struct Flags {
  proto::TrainingSpec::Engine engine = proto::TrainingSpec::AUTO;
  std::string output;
  // step
  std::string model;
  std::string weights;
  std::string data;
  int64_t first = 0;
  int count = 0;
  // optimize
  proto::OptimizerSpec::Kind optimizer = proto::OptimizerSpec::SGD;
  double learning_rate = 0;
  double momentum = 0;
  double weight_decay = 0;
  std::string parameters;
  std::string gradients;
};

std::string Bytes(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

absl::StatusOr<std::vector<float>> ReadFloats(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, storage::ReadFile(path, kMaxBytes));
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
  return values;
}

// Prints the mean loss with dropout off. In the output, parameters hold their gradients and
// running statistics their new values.
absl::Status Step(const Flags& flags, const Resources& resources) {
  proto::DataSpec spec;
  spec.set_uri(flags.data);
  ABSL_ASSIGN_OR_RETURN(const LoadedData dataset, LoadData(spec, {.max_bytes = kMaxBytes}));
  ABSL_ASSIGN_OR_RETURN(const Model model, ZooModel(flags.model, dataset.shape, dataset.classes));
  ABSL_ASSIGN_OR_RETURN(const std::string file, storage::ReadFile(flags.weights, kMaxBytes));
  ABSL_ASSIGN_OR_RETURN(Weights weights, ParseSafetensors(file, model));
  proto::Graph graph = model.graph();
  for (proto::Node& node : *graph.mutable_nodes()) {
    if (node.has_dropout()) node.mutable_dropout()->set_probability(0);
  }
  proto::TrainingSpec training;
  training.set_engine(flags.engine);
  training.set_replicas(1);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner,
                        Runner::Create(graph, training, flags.count, dataset, resources));
  ABSL_RETURN_IF_ERROR(runner->Load(Bytes(weights.state)));

  std::vector<int64_t> samples(flags.count);
  std::iota(samples.begin(), samples.end(), flags.first);
  Fetched fetched;
  ABSL_RETURN_IF_ERROR(dataset.train->Fetch(samples, fetched));
  std::vector<float> update(weights.state.size());
  Pass pass = {.update = update.data(), .loss_scale = 1 / static_cast<float>(flags.count)};
  std::printf("%.17g\n", runner->Forward(fetched.samples, pass).loss_sum / flags.count);
  runner->plan().Backward(pass, [](int64_t /*complete*/) {});
  weights.state = update;
  runner->plan().Gradients(update.data(), {[&](Range range, const float* gradient) {
                             std::copy_n(gradient, range.size(), &weights.state[range.begin]);
                           }});
  return storage::WriteFile(flags.output, SerializeSafetensors(model, weights));
}

// Takes one step for each set of gradients in the file. All files are raw float32.
absl::Status Optimize(const Flags& flags, const Resources& resources) {
  ABSL_ASSIGN_OR_RETURN(std::vector<float> parameters, ReadFloats(flags.parameters));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> gradients, ReadFloats(flags.gradients));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                        MakeBackend(flags.engine, resources.isa, /*capacity=*/16));
  proto::OptimizerSpec spec;
  spec.set_kind(flags.optimizer);
  spec.set_learning_rate(flags.learning_rate);
  spec.set_momentum(flags.momentum);
  spec.set_weight_decay(flags.weight_decay);
  Arena arena;
  const int64_t size = std::ssize(parameters);
  const auto optimizer = backend->MakeOptimizer(spec, size, arena);
  for (int64_t step = 0; step < std::ssize(gradients) / size; ++step) {
    optimizer->Step(step + 1, {.end = size}, &gradients[step * size], parameters.data());
  }
  return storage::WriteFile(flags.output, Bytes(parameters));
}

int Main(int argc, char** argv) {
  using proto::OptimizerSpec;
  using proto::TrainingSpec;
  const std::map<std::string, TrainingSpec::Engine> engines = {{"auto", TrainingSpec::AUTO},
                                                               {"torch", TrainingSpec::TORCH}};
  const std::map<std::string, OptimizerSpec::Kind> optimizers = {
      {"sgd", OptimizerSpec::SGD}, {"adam", OptimizerSpec::ADAM}, {"adamw", OptimizerSpec::ADAMW}};
  Flags flags;
  CLI::App app;
  app.require_subcommand(1)->fallthrough();
  app.add_option("--engine", flags.engine)->transform(CLI::CheckedTransformer(engines));
  app.add_option("--output", flags.output);
  CLI::App& step = *app.add_subcommand("step");
  step.add_option("--model", flags.model);
  step.add_option("--weights", flags.weights);
  step.add_option("--data", flags.data);
  step.add_option("--first", flags.first);
  step.add_option("--count", flags.count);
  CLI::App& optimize = *app.add_subcommand("optimize");
  optimize.add_option("--optimizer", flags.optimizer)
      ->transform(CLI::CheckedTransformer(optimizers));
  optimize.add_option("--lr", flags.learning_rate);
  optimize.add_option("--momentum", flags.momentum);
  optimize.add_option("--weight-decay", flags.weight_decay);
  optimize.add_option("--parameters", flags.parameters);
  optimize.add_option("--gradients", flags.gradients);
  CLI11_PARSE(app, argc, argv);

  Workers workers({});
  const Resources resources = {workers, BestIsa().value(), kMaxBytes};
  PinLibraries(resources.isa);
  const absl::Status status = (step.parsed() ? Step : Optimize)(flags, resources);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace podring

// NOLINTNEXTLINE(bugprone-exception-escape): a test's helper may crash.
int main(int argc, char** argv) { return podring::Main(argc, argv); }
