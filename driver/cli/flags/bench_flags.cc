#include "driver/cli/flags/bench_flags.h"

#include <absl/strings/str_split.h>

#include <vector>

#include "driver/cli/flags/flags.h"
#include "driver/cli/flags/model_flags.h"

namespace podring {
namespace {

template <typename T>
Syntax<std::vector<T>> ListOf(const Syntax<T>& item) {
  return {item.placeholder + ",...",
          [item](const std::string& text) -> absl::StatusOr<std::vector<T>> {
            std::vector<T> values;
            for (const std::string_view word : absl::StrSplit(text, ',')) {
              ABSL_ASSIGN_OR_RETURN(values.emplace_back(), item.parse(std::string(word)));
            }
            return values;
          }};
}

}  // namespace

void AddBenchFlags(CLI::App& app, BenchCommand& command) {
  using bench::Part;
  bench::SuiteOptions& suite = command.suite;
  AddDataFlags(app, "--data", suite.fit.data, suite.fit.reading)->required(false);
  AddOutputFlags(app, command.save.output, command.save.overwrite, /*required=*/false,
                 "The folder for bench.json and bench.html");

  app.option_defaults()->group("SUITE");
  AddAction(
      app, "--parts",
      ListOf(OneOf<Part>({{"read", Part::kRead},
                          {"all-reduce", Part::kAllReduce},
                          {"peak", Part::kPeak},
                          {"training", Part::kTraining},
                          {"scaling", Part::kScaling},
                          {"accuracy", Part::kAccuracy},
                          {"recovery", Part::kRecovery}})),
      [&suite](const std::vector<Part>& parts) { suite.parts = {parts.begin(), parts.end()}; },
      "What to measure. all-reduce and peak need no --data (default: all)");
  AddFlag(
      app, "--models", suite.models, ListOf(Text("MODEL")),
      WithDefault("Each as train's --model. Accuracy, recovery and the verdict are of the first",
                  absl::StrJoin(suite.models, ",")));
  AddFlag(app, "--batch-size", suite.batch_sizes, ListOf(Whole<int>()),
          WithDefault("Global batch sizes, likewise", absl::StrJoin(suite.batch_sizes, ",")));
  AddFlag(app, "--rounds", suite.rounds, Whole<int>(),
          WithDefault("How often each figure is taken", suite.rounds));
  AddFlag(app, "--seconds", suite.seconds, Real(),
          WithDefault("Of training for each figure in each round", suite.seconds));
  AddFlag(app, "--target-accuracy", suite.target_accuracy, Real(),
          WithDefault("On the test split, from 0 to 1", suite.target_accuracy));
  AddFlag(app, "--lr", suite.fit.learning_rate, Real(), "As for train");
  AddFlag(app, "--precision", suite.fit.precision, Precisions(), "As for train");
  AddFlag(app, "--wire-precision", suite.fit.wire_precision, Precisions(), "As for train");
}

}  // namespace podring
