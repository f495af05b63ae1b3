// engine_probe: runs one piece of the engine on files, for tests/parity to compare with PyTorch.

#include <absl/status/status_macros.h>
#include <google/protobuf/json/json.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>

#include "executor/engine/isa.h"
#include "executor/engine/optim/optimizer.h"
#include "executor/training/compiled_model.h"
#include "models/files/safetensors.h"
#include "models/graph/builder.h"
#include "models/graph/calls.h"
#include "models/zoo/zoo.h"
#include "storage/storage.h"
#include "tests/models/floats.h"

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
  std::string training;  // A TrainingSpec, as JSON.
  std::string parameters;
  std::string gradients;
};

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
  ABSL_ASSIGN_OR_RETURN(const Model model,
                        ZooModel(flags.model, ShapeOf(dataset.schema.inputs(0)), dataset.classes));
  ABSL_ASSIGN_OR_RETURN(const std::string file, storage::ReadFile(flags.weights, kMaxBytes));
  ABSL_ASSIGN_OR_RETURN(Weights weights, ParseSafetensors(absl::Cord(file), model));
  proto::Graph graph = model.graph();
  for (proto::Call& call : *graph.mutable_training()->mutable_calls()) {
    if (IsOneOf(call, {"dropout"})) SwitchToEvaluation(call);
  }
  proto::TrainingSpec training;
  training.set_engine(flags.engine);
  training.set_replicas(1);
  training.set_batch_size(flags.count);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(graph, training, dataset, resources));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledModel> compiled,
                        CompiledModel::Create(*workspace, Model::Purpose::kTraining, flags.count));
  ABSL_RETURN_IF_ERROR(workspace->Load(weights.state));

  std::vector<int64_t> samples(flags.count);
  std::iota(samples.begin(), samples.end(), flags.first);
  Fetched fetched;
  ABSL_RETURN_IF_ERROR(dataset.train->Fetch(samples, fetched));
  std::vector<float> update(model.state_size());
  Pass pass = {.update = update.data(), .loss_scale = 1 / static_cast<float>(flags.count)};
  ABSL_RETURN_IF_ERROR(compiled->Forward(fetched.samples, pass));
  ABSL_ASSIGN_OR_RETURN(const MetricSums sums, compiled->ComputeLoss(pass));
  std::printf("%.17g\n", sums.loss());
  ABSL_RETURN_IF_ERROR(
      compiled->plan().Backward(pass, compiled->stopwatch(), [](int64_t /*complete*/) {}));
  std::vector<float> gradients = update;
  compiled->plan().Gradients(update.data(), {[&](Range range, const float* gradient) {
                               std::copy_n(gradient, range.size(), &gradients[range.begin]);
                             }});
  weights.state = CordOf(gradients);
  return storage::WriteFile(flags.output, SerializeSafetensors(model, weights));
}

// Takes one step for each set of gradients in the file. All files are raw float32. The parameters
// are two halves of one size, `last.weight` and then `first.weight`.
absl::Status Optimize(const Flags& flags, const Resources& resources) {
  ABSL_ASSIGN_OR_RETURN(std::vector<float> parameters, ReadFloats(flags.parameters));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> gradients, ReadFloats(flags.gradients));
  proto::TrainingSpec training;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(flags.training, &training));
  const int64_t size = std::ssize(parameters);
  const auto half = static_cast<int>(size / 2);
  GraphBuilder graph(Shape{.channels = half});
  constexpr auto kNoBias = GraphBuilder::Bias::kNo;
  const int last =
      graph.Linear("last", graph.Linear("first", GraphBuilder::kInput, 1, kNoBias), half, kNoBias);
  ABSL_ASSIGN_OR_RETURN(const Model model, graph.Finish(last));

  Arena arena;
  const int64_t steps = std::ssize(gradients) / size;
  Optimizer optimizer(training, model, steps / training.epochs(), resources.isa, parameters.data(),
                      arena, resources.workers);
  optimizer.Reset();
  const auto in_thirds = [&](int64_t step, const auto& take) {
    for (int part = 0; part < 3; ++part) {
      const Range range = model.parameters().AlignedPart(part, 3, kStateAlignment);
      take(range, &gradients[step * size + range.begin]);
    }
  };
  for (int64_t step = 0; step < steps; ++step) {
    if (optimizer.clips()) in_thirds(step, std::bind_front(&Optimizer::Measure, &optimizer));
    optimizer.BeginStep(step, 1, {});
    in_thirds(step, std::bind_front(&Optimizer::Update, &optimizer));
  }
  return storage::WriteFile(flags.output, CordOf(parameters));
}

int Main(int argc, char** argv) {
  using proto::TrainingSpec;
  const std::map<std::string, TrainingSpec::Engine> engines = {{"auto", TrainingSpec::AUTO},
                                                               {"torch", TrainingSpec::TORCH}};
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
  optimize.add_option("--training", flags.training);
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
