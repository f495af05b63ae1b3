#include "driver/cli/command_line.h"

#include <absl/strings/str_split.h>

#include "data/prepare/layout.h"
#include "driver/cli/flags.h"
#include "driver/cli/launch_flags.h"
#include "models/zoo.h"

namespace podring {
namespace {

void AddDataFlags(CLI::App& app, const std::string& name, std::string& uri, DataOptions& reading) {
  AddFlag(app, name, uri, Text("URI"),
          "The dataset's file or folder: a path, s3://BUCKET/KEY or nfs://HOST/PATH")
      ->required();
  AddFlag(app, "--test-data", reading.test_data, Text("URI"),
          "The test split, or none (default: the one in the dataset or beside it)");
  AddFlag(app, "--label-column", reading.label_column, Text("COLUMN"),
          "A name, first, last, or a position from 1 (default: label, or else first)");
  AddFlag(app, "--shape", reading.shape, Text("CxHxW"),
          "Of a sample, such as 784, 28x28 or 3x32x32");
}

void AddPrepareFlags(CLI::App& app, PrepareCommand& prepare) {
  AddDataFlags(app, "--input", prepare.input, prepare.reading);
  AddFlag(app, "--output", prepare.output, Text("URI"),
          "The folder for FORMAT/train and FORMAT/test")
      ->required();
  const auto take_formats = [&prepare](const std::string& list) {
    prepare.formats = absl::StrSplit(list, ',');
  };
  AddAction(app, "--format", Text("LIST"), take_formats,
            WithDefault(absl::StrCat("Any of ", absl::StrJoin(OutputFormatNames(), ", "),
                                     ". Only packed can be streamed"),
                        absl::StrJoin(prepare.formats, ",")));
  AddFlag(app, "--num-partitions", prepare.partitions, Whole<int>(),
          "Files in each split (default: --num-executors)");
  app.add_flag("--overwrite", prepare.overwrite, "Replace an earlier output");
}

void AddInspectFlags(CLI::App& app, InspectCommand& inspect) {
  AddDataFlags(app, "uri,--data,--input", inspect.data, inspect.reading);
  AddFlag(app, "--contact-sheet", inspect.contact_sheet, Text("FILE"),
          "Write a PNG with a row of samples for each class");
}

void AddFileFlags(CLI::App& app, TrainCommand& train) {
  AddDataFlags(app, "--data", train.fit.data, train.fit.reading);
  AddFlag(app, "--validation-split", train.fit.reading.validation_split, Real(),
          "Hold out this fraction as the test split");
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

void AddManageFlags(CLI::App& app, ManageCommand& manage, ManageCommand::Verb verb) {
  using Verb = ManageCommand::Verb;
  AddFlag(app, "job", manage.job, Text("NAME"), "Its --name or NAME-ID. A final * matches any rest")
      ->required(verb != Verb::kStatus);
  if (verb == Verb::kLogs) app.add_flag("-f,--follow", manage.follow, "Go on until the job ends");
  AddAccessFlags(app, manage.launch);
  app.callback([&manage, verb] { manage.verb = verb; });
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

absl::StatusOr<CliCommand> ParseCommandLine(const std::vector<std::string>& arguments,
                                            const LaunchOptions& defaults) {
  CLI::App app("Data-parallel training on CPUs.", "podring");
  app.set_version_flag("--version", "podring " PODRING_VERSION);
  app.require_subcommand(1);

  LaunchOptions launch = defaults;
  TrainCommand train = {.save = {.overwrite = defaults.overwrite}};
  CLI::App& train_app = *app.add_subcommand("train", "Train a model, evaluate it and save it");
  AddFileFlags(train_app, train);
  AddTrainingFlags(train_app, train.fit);
  CLI::App& doctor_app = *app.add_subcommand("doctor", "Check a cluster ahead of time");
  CLI::App& data_app = *app.add_subcommand("data", "Work with datasets")->require_subcommand(1);
  FetchOptions fetch;
  AddFetchFlags(*data_app.add_subcommand("fetch", "Download a dataset and verify it"), fetch);
  InspectCommand inspect;
  CLI::App& inspect_app = *data_app.add_subcommand("inspect", "Describe a dataset");
  AddInspectFlags(inspect_app, inspect);
  PrepareCommand prepare = {.overwrite = defaults.overwrite};
  CLI::App& prepare_app = *data_app.add_subcommand("prepare", "Convert a dataset on the executors");
  AddPrepareFlags(prepare_app, prepare);
  for (CLI::App* job : {&train_app, &doctor_app, &prepare_app}) {
    AddLaunchFlags(*job, launch);
    job->callback([job, &launch] { CheckLaunchFlags(*job, launch); });
  }
  app.add_subcommand("submit", "Take spark-submit's options, and then a podring command");

  using Verb = ManageCommand::Verb;
  ManageCommand manage = {.launch = defaults};
  if (defaults.context.master == "local") manage.launch.context.master = "k8s";
  AddManageFlags(*app.add_subcommand("status", "Show jobs on Kubernetes"), manage, Verb::kStatus);
  AddManageFlags(*app.add_subcommand("logs", "Print a job's log"), manage, Verb::kLogs);
  AddManageFlags(*app.add_subcommand("kill", "End a job and delete it"), manage, Verb::kKill);

  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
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
  if (train_app.parsed()) return JobCommand{launch, train, OwnArguments(train_app)};
  if (doctor_app.parsed()) return JobCommand{launch, DoctorCommand{}, OwnArguments(doctor_app)};
  if (prepare_app.parsed()) {
    std::vector<std::string> own = OwnArguments(prepare_app);
    own.insert(own.begin(), data_app.get_name());
    return JobCommand{launch, prepare, own};
  }
  if (inspect_app.parsed()) return inspect;
  if (!data_app.parsed()) return manage;
  if (fetch.output.empty()) fetch.output = std::filesystem::path("datasets") / fetch.name;
  return fetch;
}

}  // namespace podring
