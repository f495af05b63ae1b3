#include "driver/cli/command_line.h"

#include <absl/strings/str_split.h>

#include "data/prepare/layout.h"
#include "driver/cli/bench_flags.h"
#include "driver/cli/completion.h"
#include "driver/cli/flags.h"
#include "driver/cli/help.h"
#include "driver/cli/job_file.h"
#include "driver/cli/launch_flags.h"
#include "driver/cli/model_flags.h"
#include "driver/cli/version.h"
#include "driver/cli/watch_flags.h"

namespace podring {
namespace {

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
                                     ". Of these, only packed can be streamed"),
                        absl::StrJoin(prepare.formats, ",")));
  AddFlag(app, "--num-partitions", prepare.partitions, Whole<int>(),
          "Files in each split (default: --num-executors)");
  app.add_flag("--overwrite", prepare.overwrite, "Replace an earlier output");
}

void AddInspectFlags(CLI::App& app, InspectCommand& inspect) {
  AddDataFlags(app, "uri,--input,--data", inspect.data, inspect.reading);
  AddFlag(app, "--contact-sheet", inspect.contact_sheet, Text("FILE"),
          "Write a PNG with a row of samples for each class");
}

void AddManageFlags(CLI::App& app, ManageCommand& manage, ManageCommand::Verb verb) {
  using Verb = ManageCommand::Verb;
  AddFlag(app, "job", manage.job, Text("NAME"), "Its --name or NAME-ID. A final * matches any rest")
      ->required(verb != Verb::kStatus);
  if (verb == Verb::kLogs) app.add_flag("-f,--follow", manage.follow, "Go on until the job ends");
  AddAccessFlags(app, manage.launch);
  app.callback([&manage, verb] { manage.verb = verb; });
}

void AddScaleFlags(CLI::App& app, ScaleCommand& scale) {
  AddFlag(app, "job", scale.job, Text("NAME"),
          "Its --name, its NAME-ID, or a local driver's process id")
      ->required();
  AddFlag(app, "executors", scale.executors, Whole<int>(), "How many it is to have")->required();
  AddAccessFlags(app, scale.launch);
  app.get_option("--master")
      ->description("local, k8s or k8s://https://HOST:PORT (default: this machine, and then k8s)");
  app.callback([&app, &scale] {
    scale.master_given = app.count("--master") > 0 || scale.launch.context.master != "local";
  });
}

void AddFetchFlags(CLI::App& app, FetchOptions& fetch) {
  AddFlag(app, "dataset", fetch.name, Text("NAME"), "fashion-mnist")->required();
  AddFlag(app, "--output", fetch.output, Text("DIR"), "Where to put it (default: datasets/NAME)");
  AddFlag(app, "--mirror", fetch.mirror, Text("URL"), "Download from here, not from its makers");
}

// A cause starts with its flag.
std::string WithOrigin(const std::string& cause, const JobFile& file) {
  const std::string flag = cause.substr(0, cause.find_first_of(" :"));
  const bool from_file = std::ranges::any_of(file.arguments, [&](std::string_view argument) {
    return argument.substr(0, argument.find('=')) == flag;
  });
  return from_file ? absl::StrCat(file.uri, ": ", cause) : cause;
}

void AddExportFlags(CLI::App& app, ExportCommand& command) {
  AddFlag(app, "--model", command.model, Text("URI"), "An output folder or a .podring file")
      ->required();
  AddFlag(app, "--output", command.output, Text("FILE"), "The ONNX file to write")->required();
  app.add_flag("--raw-input", command.raw_input,
               "Take the dataset's own values, and normalize them within the ONNX model");
  app.add_flag("--overwrite", command.overwrite, "Replace an earlier output");
}

// Points to the help of the innermost command that was named.
absl::Status UsageError(const CLI::App& root, std::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat(cause, "; see `", NamedCommand(root).spelling, " --help`"));
}

}  // namespace

absl::StatusOr<CliCommand> ParseCommandLine(const std::vector<std::string>& arguments,
                                            const LaunchOptions& defaults) {
  CLI::App app("Data-parallel training on CPUs.", "podring");
  app.set_version_flag("--version", VersionText);
  app.require_subcommand(1);

  LaunchOptions launch = defaults;
  TrainCommand train = {.save = {.overwrite = defaults.overwrite}};
  CLI::App& train_app = *app.add_subcommand("train", "Train a model, evaluate it and save it");
  AddTrainFlags(train_app, train);
  AddWatchFlags(train_app, train.watch);
  ApplyCommand evaluate = {.overwrite = defaults.overwrite};
  CLI::App& evaluate_app = *app.add_subcommand("evaluate", "Score a trained model on a dataset");
  AddApplyFlags(evaluate_app, evaluate);
  ApplyCommand predict = {.purpose = Model::Purpose::kPrediction, .overwrite = defaults.overwrite};
  CLI::App& predict_app = *app.add_subcommand("predict", "Write a trained model's outputs");
  AddApplyFlags(predict_app, predict);
  CLI::App& explain_app = *app.add_subcommand("explain", "Time each stage of a training step");
  AddTrainFlags(explain_app, train)->required(false);
  AddWatchFlags(explain_app, train.watch);
  BenchCommand suite = {.save = {.overwrite = defaults.overwrite}};
  CLI::App& bench_app = *app.add_subcommand("bench", "Measure a cluster, and say what bounds it");
  AddBenchFlags(bench_app, suite);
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
  for (CLI::App* job : {&train_app, &evaluate_app, &predict_app, &explain_app, &bench_app,
                        &doctor_app, &prepare_app}) {
    AddLogFormatFlag(*job);
    AddLaunchFlags(*job, launch);
    job->callback([job, &launch] { CheckLaunchFlags(*job, launch); });
  }
  ExportCommand exported;
  CLI::App& export_app = *app.add_subcommand("export", "Write a trained model as ONNX");
  AddExportFlags(export_app, exported);
  app.add_subcommand("submit", "Take spark-submit's options, and then a podring command");

  using Verb = ManageCommand::Verb;
  ManageCommand manage = {.launch = defaults};
  if (defaults.context.master == "local") manage.launch.context.master = "k8s";
  AddManageFlags(*app.add_subcommand("status", "Show jobs on Kubernetes"), manage, Verb::kStatus);
  AddManageFlags(*app.add_subcommand("logs", "Print a job's log"), manage, Verb::kLogs);
  AddManageFlags(*app.add_subcommand("kill", "End a job and delete it"), manage, Verb::kKill);
  ScaleCommand scale = {.launch = defaults};
  CLI::App& scale_app = *app.add_subcommand("scale", "Change a running job's number of executors");
  AddScaleFlags(scale_app, scale);

  std::string_view script;
  CLI::App& completion_app = *app.add_subcommand("completion", "Print a shell's completion script");
  AddFlag(completion_app, "shell", script, CompletionScripts(), "")->required();

  std::vector<std::string> words = arguments;
  if (!words.empty() && words[0] == kCompleteCommand) {
    return PrintCommand{Completions(app, std::span(words).subspan(1))};
  }
  JobFile file;
  if (const CLI::App* named = words.empty() ? nullptr : app.get_subcommand_no_throw(words[0])) {
    ABSL_ASSIGN_OR_RETURN(file, ReadJobFile(*named, std::span(words).subspan(1), defaults.settled));
    words.insert(words.begin() + 1, file.arguments.begin(), file.arguments.end());
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{HelpText(app)};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{version.what()};
  } catch (const CLI::ParseError& error) {
    // A misspelt word also makes the right one missing, and CLI11 would report only that.
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    if (unknown.empty()) return UsageError(app, WithOrigin(error.what(), file));
    return UsageError(app, UnknownArgument(app, unknown.front()));
  }
  if (train_app.parsed()) return JobCommand{launch, train, OwnArguments(train_app)};
  if (evaluate_app.parsed()) return JobCommand{launch, evaluate, OwnArguments(evaluate_app)};
  if (predict_app.parsed()) return JobCommand{launch, predict, OwnArguments(predict_app)};
  if (explain_app.parsed()) {
    return JobCommand{launch, ExplainCommand{train}, OwnArguments(explain_app)};
  }
  if (bench_app.parsed()) return JobCommand{launch, suite, OwnArguments(bench_app)};
  if (doctor_app.parsed()) return JobCommand{launch, DoctorCommand{}, OwnArguments(doctor_app)};
  if (prepare_app.parsed()) {
    std::vector<std::string> own = OwnArguments(prepare_app);
    own.insert(own.begin(), data_app.get_name());
    return JobCommand{launch, prepare, own};
  }
  if (completion_app.parsed()) return PrintCommand{std::string(script)};
  if (scale_app.parsed()) return scale;
  if (export_app.parsed()) return exported;
  if (inspect_app.parsed()) return inspect;
  if (!data_app.parsed()) return manage;
  if (fetch.output.empty()) fetch.output = std::filesystem::path("datasets") / fetch.name;
  return fetch;
}

}  // namespace podring
