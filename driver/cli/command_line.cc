#include "driver/cli/command_line.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "models/zoo.h"

namespace podring {
namespace {

// How a flag's value is read. CLI11's own conversions take "" for 0 and "010" for 8.
template <typename T>
struct Syntax {
  std::string placeholder;  // For --help.
  std::string expected;     // For the error.
  std::function<std::optional<T>(const std::string&)> parse;
};

// An empty value is most likely an unset shell variable, so it does not stand for the default.
Syntax<std::string> Text(std::string placeholder) {
  return {std::move(placeholder), "a value", [](const std::string& text) {
            return text.empty() ? std::nullopt : std::optional(text);
          }};
}

template <typename T>
Syntax<T> Whole() {
  return {"N", absl::StrCat("a whole number up to ", std::numeric_limits<T>::max()),
          [](const std::string& text) {
            T value = 0;
            return absl::SimpleAtoi(text, &value) ? std::optional(value) : std::nullopt;
          }};
}

Syntax<double> Real() {
  return {"X", "a number", [](const std::string& text) {
            double value = 0;
            return absl::SimpleAtod(text, &value) ? std::optional(value) : std::nullopt;
          }};
}

// Binary units, as in Spark.
std::optional<int64_t> ParseSize(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view size = absl::StripSuffix(lower, "b");
  const size_t unit = size.empty() ? size.npos : std::string_view("kmgt").find(size.back());
  if (unit == size.npos) return std::nullopt;
  size.remove_suffix(1);
  const int64_t scale = int64_t{1} << (10 * (unit + 1));
  int64_t count = 0;
  if (!absl::SimpleAtoi(size, &count) || count < 0 ||
      count > std::numeric_limits<int64_t>::max() / scale) {
    return std::nullopt;
  }
  return count * scale;
}

Syntax<int64_t> Size() { return {"SIZE", "a size such as 512m or 2g", ParseSize}; }

template <typename T>
Syntax<T> OneOf(const std::vector<std::pair<std::string, T>>& choices) {
  const std::string names = absl::StrJoin(
      choices, "|", [](std::string* out, const auto& choice) { out->append(choice.first); });
  return {names, names, [choices](const std::string& text) {
            const auto choice = std::ranges::find(choices, text, &std::pair<std::string, T>::first);
            return choice == choices.end() ? std::nullopt : std::optional(choice->second);
          }};
}

template <typename Target, typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, Target& target,
                     const Syntax<T>& syntax, const std::string& help) {
  const auto store = [&target, name, syntax](const std::string& text) {
    const std::optional<T> value = syntax.parse(text);
    if (!value.has_value()) {
      throw CLI::ValidationError(
          absl::StrCat(name, " needs ", syntax.expected, ", not '", text, "'"));
    }
    target = T{*value};
  };
  return app.add_option_function<std::string>(name, store, help)->type_name(syntax.placeholder);
}

std::string WithDefault(std::string_view help, const absl::AlphaNum& value) {
  return absl::StrCat(help, " (default: ", value, ")");
}

void AddFileFlags(CLI::App& app, TrainCommand& train) {
  AddFlag(app, "--data", train.fit.data, Text("URI"), "The dataset: a folder of IDX files")
      ->required();
  AddFlag(app, "--model", train.fit.model, Text("NAME"),
          WithDefault(absl::StrJoin(ZooNames(), ", "), train.fit.model));
  AddFlag(app, "--init-weights", train.fit.init_weights, Text("FILE"),
          "Start from this safetensors file");
  CLI::Option* output = AddFlag(app, "--output", train.save.output, Text("URI"),
                                "The folder for model.safetensors, metrics.jsonl and summary.json");
  app.add_flag("--overwrite", train.save.overwrite, "Replace an earlier output")->needs(output);
}

void AddTrainingFlags(CLI::App& app, FitOptions& fit) {
  using Engine = FitOptions::Engine;
  using Optimizer = FitOptions::Optimizer;
  app.option_defaults()->group("TRAINING");
  AddFlag(app, "--epochs", fit.epochs, Whole<int>(),
          WithDefault("Passes over the data", fit.epochs));
  AddFlag(app, "--max-steps", fit.max_steps, Whole<int64_t>(),
          "End training early; still evaluate and save");
  AddFlag(app, "--batch-size", fit.batch_size, Whole<int>(),
          WithDefault("Samples in a step, over all replicas", fit.batch_size));
  app.add_flag_callback("--no-shuffle", [&fit] { fit.shuffle = false; }, "Take samples in order");
  AddFlag(app, "--seed", fit.seed, Whole<uint64_t>(),
          WithDefault("Decides initial weights, shuffling and dropout", fit.seed));
  AddFlag(app, "--replicas", fit.replicas, Whole<int>(),
          "Slices of a batch. Equal replicas give equal weights on any number of executors "
          "(default: --num-executors)");
  AddFlag(app, "--optimizer", fit.optimizer,
          OneOf<Optimizer>(
              {{"sgd", Optimizer::kSgd}, {"adam", Optimizer::kAdam}, {"adamw", Optimizer::kAdamW}}),
          "As in torch.optim (default: sgd)");
  AddFlag(app, "--lr", fit.learning_rate, Real(),
          "Learning rate (default: 0.01 for sgd, otherwise 0.001)");
  AddFlag(app, "--momentum", fit.momentum, Real(), "For sgd only (default: 0.9)");
  AddFlag(app, "--weight-decay", fit.weight_decay, Real(),
          "Weight decay (default: 0.01 for adamw, otherwise 0)");
  AddFlag(app, "--engine", fit.engine,
          OneOf<Engine>({{"auto", Engine::kAuto}, {"torch", Engine::kTorch}}),
          "Tuned kernels, or LibTorch only (default: auto)");
}

void AddClusterFlags(CLI::App& app, ContextOptions& context) {
  using Transport = ContextOptions::Transport;
  app.option_defaults()->group("CLUSTER");
  AddFlag(app, "--master", context.master, Text("local"), "Run executors on this machine");
  const auto check_mode = [](const std::string& mode) {
    if (mode == "client") return;
    throw CLI::ValidationError(
        absl::StrCat("--deploy-mode must be client with --master local, not '", mode, "'"));
  };
  app.add_option_function<std::string>("--deploy-mode", check_mode, "Run the driver here")
      ->type_name("client");
  AddFlag(app, "--name", context.name, Text("NAME"), WithDefault("The job's name", context.name));
  AddFlag(app, "--num-executors", context.num_executors, Whole<int>(),
          WithDefault("Executor processes", context.num_executors));
  AddFlag(app, "--executor-cores", context.executor_cores, Whole<int>(),
          WithDefault("Cores for each executor", context.executor_cores));
  AddFlag(app, "--executor-memory", context.executor_memory_bytes, Size(),
          "Refuse a job that needs more in an executor, such as 2g (default: no limit)");
  AddFlag(app, "--transport", context.transport,
          OneOf<Transport>({{"auto", Transport::kAuto}, {"grpc", Transport::kGrpc}}),
          "Shared memory where possible, or always gRPC (default: auto)");
}

void AddFetchFlags(CLI::App& app, FetchOptions& fetch) {
  AddFlag(app, "dataset", fetch.name, Text("NAME"), "fashion-mnist")->required();
  AddFlag(app, "--output", fetch.output, Text("DIR"), "Where to put it (default: datasets/NAME)");
  AddFlag(app, "--mirror", fetch.mirror, Text("URL"), "Download from here, not from its makers");
}

// Points to the help of the innermost command that was named.
absl::Status UsageError(const CLI::App& root, std::string_view cause) {
  const CLI::App* app = &root;
  std::string command = app->get_name();
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    absl::StrAppend(&command, " ", app->get_name());
  }
  return absl::InvalidArgumentError(absl::StrCat(cause, "; see `", command, " --help`"));
}

}  // namespace

absl::StatusOr<CliCommand> ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Data-parallel training on CPUs.", "podring");
  app.set_version_flag("--version", "podring " PODRING_VERSION);
  app.require_subcommand(1);

  TrainCommand train;
  CLI::App& train_app = *app.add_subcommand("train", "Train a model, evaluate it and save it");
  AddFileFlags(train_app, train);
  AddTrainingFlags(train_app, train.fit);
  AddClusterFlags(train_app, train.context);

  FetchOptions fetch;
  CLI::App& data_app = *app.add_subcommand("data", "Work with datasets")->require_subcommand(1);
  AddFetchFlags(*data_app.add_subcommand("fetch", "Download a dataset and verify it"), fetch);

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion&) {
    return PrintCommand{app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    // A misspelt word also makes the right one missing, and CLI11 would report only that.
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    if (unknown.empty()) return UsageError(app, error.what());
    return UsageError(app, absl::StrCat("unknown argument '", unknown.front(), "'"));
  }
  if (train_app.parsed()) return train;
  if (fetch.output.empty()) fetch.output = std::filesystem::path("datasets") / fetch.name;
  return fetch;
}

}  // namespace podring
