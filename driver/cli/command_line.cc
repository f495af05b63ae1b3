#include "driver/cli/command_line.h"

#include <absl/strings/str_split.h>

#include "data/discovery/prepared_layout.h"
#include "driver/cli/commands/version.h"
#include "driver/cli/flags/bench_flags.h"
#include "driver/cli/flags/completion.h"
#include "driver/cli/flags/flags.h"
#include "driver/cli/flags/help.h"
#include "driver/cli/flags/job_file.h"
#include "driver/cli/flags/launch_flags.h"
#include "driver/cli/flags/model_flags.h"
#include "driver/cli/flags/watch_flags.h"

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
  AddDataFlags(app, "uri,--data", inspect.data, inspect.reading);
  AddFlag(app, "--contact-sheet", inspect.contact_sheet, Text("FILE"),
          "Write a PNG with a row of samples for each class");
  AddFlag(app, "--write-schema", inspect.schema_file, Text("FILE"),
          "Write a table's columns as YAML, to edit and pass as --schema");
  app.add_flag("--overwrite", inspect.overwrite, "Replace an earlier contact sheet or schema");
  AddFlag(app, "--target", inspect.labels,
          OneOf<proto::DataSpec::Labels>(
              {{"class", proto::DataSpec::CLASSES}, {"numbers", proto::DataSpec::NUMBERS}}),
          "What the labels are (default: numbers, unless they can be classes)");
  app.add_flag("--brief", inspect.brief, "Give only the shape and the labels of the first samples")
      ->excludes("--contact-sheet", "--write-schema");
  AddSeriesFlags(app, inspect.reading);
}

void AddManageFlags(CLI::App& app, ManageCommand& manage, ManageCommand::Verb verb) {
  using Verb = ManageCommand::Verb;
  AddFlag(app, "job", manage.job, Text("NAME"),
          "Its id, its --name or its CronJob. A final * matches any rest")
      ->required(verb != Verb::kStatus);
  if (verb == Verb::kLogs) app.add_flag("-f,--follow", manage.follow, "Go on until the job ends");
  if (verb == Verb::kStatus) app.add_flag("--json", manage.json, "Print JSON");
  if (verb == Verb::kWait) {
    AddFlag(app, "--timeout", manage.timeout, Duration(),
            "Exit with 124 if the job has not ended by then (default: none)");
  }
  AddAccessFlags(app, manage.launch);
  app.get_option("--master")->description("k8s://https://HOST:PORT (default: the kubeconfig's)");
  app.callback([&manage, verb] { manage.verb = verb; });
}

void AddScaleFlags(CLI::App& app, ScaleCommand& scale) {
  AddFlag(app, "job", scale.job, Text("NAME"), "Its --name, its id, or a local driver's process id")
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
  app.add_flag("--overwrite", fetch.overwrite, "Replace other files of the same names");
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
  AddFlag(app, "--output", command.output, Text("FILE"),
          "The ONNX file to write, or a .keras file for a model that came from Keras")
      ->required();
  app.add_flag("--raw-input", command.raw_input,
               "Take the dataset's own values, and normalize them within the model");
  app.add_flag("--overwrite", command.overwrite, "Replace an earlier output");
}

// Points to the help of the innermost command that was named.
absl::Status UsageError(const CLI::App& root, std::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat(cause, "; see `", NamedCommand(root).spelling, " --help`"));
}

// The grammar of every command, and the values that parsing fills in.
class CommandLine {
 public:
  explicit CommandLine(const LaunchOptions& defaults);

  const CLI::App& app() const { return app_; }
  absl::StatusOr<CliCommand> Parse(std::vector<std::string> words);

 private:
  CLI::App& Add(const std::string& name, const std::string& help) {
    return *app_.add_subcommand(name, help);
  }
  CLI::App& AddJob(CLI::App& parent, const std::string& name, const std::string& help) {
    return *jobs_.emplace_back(parent.add_subcommand(name, help));
  }
  CliCommand Chosen();

  const LaunchOptions defaults_;
  CLI::App app_{"Data-parallel training on CPUs.", "podring"};
  std::vector<CLI::App*> jobs_;  // The commands that start executors.
  LaunchOptions launch_ = defaults_;
  TrainCommand train_ = {.save = {.overwrite = defaults_.overwrite}};
  ApplyCommand evaluate_ = {.overwrite = defaults_.overwrite};
  ApplyCommand predict_ = {.purpose = Model::Purpose::kPrediction,
                           .overwrite = defaults_.overwrite};
  BenchCommand bench_ = {.save = {.overwrite = defaults_.overwrite}};
  PrepareCommand prepare_ = {.overwrite = defaults_.overwrite};
  FetchOptions fetch_;
  InspectCommand inspect_;
  ImportCommand import_;
  ExportCommand export_;
  ManageCommand manage_ = {.launch = defaults_};
  ScaleCommand scale_ = {.launch = defaults_};
  std::string_view completion_script_;
};

CommandLine::CommandLine(const LaunchOptions& defaults) : defaults_(defaults) {
  app_.set_version_flag("--version", VersionText);
  app_.require_subcommand(1);

  CLI::App& train = AddJob(app_, "train", "Train a model, evaluate it and save it");
  AddTrainFlags(train, train_);
  AddWatchFlags(train, train_.watch);
  AddApplyFlags(AddJob(app_, "evaluate", "Score a trained model on a dataset"), evaluate_);
  AddApplyFlags(AddJob(app_, "predict", "Write a trained model's outputs"), predict_);
  CLI::App& explain = AddJob(app_, "explain", "Time each stage of a training step");
  AddTrainFlags(explain, train_)->required(false);
  AddWatchFlags(explain, train_.watch);
  AddBenchFlags(AddJob(app_, "bench", "Measure a cluster, and say what bounds it"), bench_);
  AddJob(app_, "doctor", "Check a cluster ahead of time");
  CLI::App& data = *Add("data", "Work with datasets").require_subcommand(1);
  AddFetchFlags(*data.add_subcommand("fetch", "Download a dataset and verify it"), fetch_);
  AddInspectFlags(*data.add_subcommand("inspect", "Describe a dataset"), inspect_);
  AddPrepareFlags(AddJob(data, "prepare", "Convert a dataset on the executors"), prepare_);
  for (CLI::App* job : jobs_) {
    AddLogFormatFlag(*job);
    AddLaunchFlags(*job, launch_);
    job->callback([this, job] { CheckLaunchFlags(*job, launch_); });
  }
  AddImportFlags(Add("import", "Write a PyTorch model as a file that needs no Python"), import_);
  AddExportFlags(Add("export", "Write a trained model as ONNX, or back to Keras"), export_);
  Add("submit", "Take spark-submit's options, and then a podring command");

  using Verb = ManageCommand::Verb;
  if (defaults.context.master == "local") manage_.launch.context.master = "k8s";
  AddManageFlags(Add("status", "Show jobs on Kubernetes"), manage_, Verb::kStatus);
  AddManageFlags(Add("logs", "Print a job's log"), manage_, Verb::kLogs);
  AddManageFlags(Add("wait", "Wait for a job, and exit with its code"), manage_, Verb::kWait);
  AddManageFlags(Add("kill", "End a job and delete it"), manage_, Verb::kKill);
  AddScaleFlags(Add("scale", "Change a running job's number of executors"), scale_);
  AddFlag(Add("completion", "Print a shell's completion script"), "shell", completion_script_,
          CompletionScripts(), "")
      ->required();
}

absl::StatusOr<CliCommand> CommandLine::Parse(std::vector<std::string> words) {
  if (!words.empty() && words[0] == kCompleteCommand) {
    return PrintCommand{Completions(app_, std::span(words).subspan(1))};
  }
  JobFile file;
  if (const CLI::App* named = words.empty() ? nullptr : app_.get_subcommand_no_throw(words[0])) {
    ABSL_ASSIGN_OR_RETURN(file,
                          ReadJobFile(*named, std::span(words).subspan(1), defaults_.settled));
    words.insert(words.begin() + 1, file.arguments.begin(), file.arguments.end());
  }
  try {
    app_.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{HelpText(app_)};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{version.what()};
  } catch (const CLI::ParseError& error) {
    // A misspelt word also makes the right one missing, and CLI11 would report only that.
    const std::vector<std::string> unknown = app_.remaining(/*recurse=*/true);
    if (unknown.empty()) return UsageError(app_, WithOrigin(error.what(), file));
    return UsageError(app_, UnknownArgument(app_, unknown.front()));
  }
  return Chosen();
}

CliCommand CommandLine::Chosen() {
  const CLI::App& named = *NamedCommand(app_).app;
  const std::string& name = named.get_name();
  if (name == "train") return JobCommand{launch_, train_, OwnArguments(named)};
  if (name == "evaluate") return JobCommand{launch_, evaluate_, OwnArguments(named)};
  if (name == "predict") return JobCommand{launch_, predict_, OwnArguments(named)};
  if (name == "explain") return JobCommand{launch_, ExplainCommand{train_}, OwnArguments(named)};
  if (name == "bench") return JobCommand{launch_, bench_, OwnArguments(named)};
  if (name == "doctor") return JobCommand{launch_, DoctorCommand{}, OwnArguments(named)};
  if (name == "prepare") {
    std::vector<std::string> own = OwnArguments(named);
    own.insert(own.begin(), "data");
    return JobCommand{launch_, prepare_, own};
  }
  if (name == "fetch") {
    if (fetch_.output.empty()) fetch_.output = std::filesystem::path("datasets") / fetch_.name;
    return fetch_;
  }
  if (name == "inspect") return inspect_;
  if (name == "import") return import_;
  if (name == "export") return export_;
  if (name == "scale") return scale_;
  if (name == "completion") return PrintCommand{std::string(completion_script_)};
  return manage_;
}

void CollectSwitches(const CLI::App& app, std::set<std::string>& switches) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_expected_max() > 0) continue;
    for (const std::string& name : option->get_lnames()) switches.insert("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands(nullptr)) CollectSwitches(*command, switches);
}

}  // namespace

absl::StatusOr<CliCommand> ParseCommandLine(const std::vector<std::string>& arguments,
                                            const LaunchOptions& defaults) {
  return CommandLine(defaults).Parse(arguments);
}

std::set<std::string> Switches() {
  std::set<std::string> switches;
  CollectSwitches(CommandLine(LaunchOptions()).app(), switches);
  return switches;
}

}  // namespace podring
