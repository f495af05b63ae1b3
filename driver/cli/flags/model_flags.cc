#include "driver/cli/flags/model_flags.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <array>
#include <optional>
#include <vector>

#include "driver/cli/flags/flags.h"
#include "driver/cli/flags/job_file.h"
#include "driver/job/job_spec.h"
#include "driver/job/model_source.h"
#include "driver/job/settings.h"
#include "models/metrics/scoring.h"
#include "models/zoo/zoo.h"

namespace podring {
namespace {

std::optional<std::vector<double>> ParseReals(std::string_view text) {
  std::vector<double> values;
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtod(word, &values.emplace_back())) return std::nullopt;
  }
  return values;
}

Syntax<std::vector<double>> Reals() {
  return {"X,...", [](const std::string& text) -> absl::StatusOr<std::vector<double>> {
            if (auto values = ParseReals(text)) return *std::move(values);
            return Needs("numbers with commas between them", text);
          }};
}

Syntax<std::array<double, 2>> TwoReals() {
  return {"X,X", [](const std::string& text) -> absl::StatusOr<std::array<double, 2>> {
            const auto values = ParseReals(text);
            if (values && values->size() == 2) return std::array{values->front(), values->back()};
            return Needs("two numbers, such as 0.9,0.999", text);
          }};
}

absl::StatusOr<NormalizationOptions> ParseNormalization(const std::string& text) {
  using Kind = NormalizationOptions::Kind;
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "auto") return NormalizationOptions{.kind = Kind::kAuto};
  if (word == "none") return NormalizationOptions{.kind = Kind::kNone};
  if (word == "standard") return NormalizationOptions{.kind = Kind::kStandard};
  const std::pair<std::string_view, std::string_view> halves =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const auto mean = ParseReals(halves.first);
  const auto deviation = ParseReals(halves.second);
  if (!mean || !deviation) return Needs("auto, none, standard, or MEAN/STD as in 0.29/0.35", text);
  return NormalizationOptions{.kind = Kind::kGiven, .mean = *mean, .std = *deviation};
}

absl::StatusOr<ParameterGroup> ParseParameterGroup(const std::string& text) {
  absl::Status malformed =
      Needs("patterns, a colon, and lr or weight-decay, as in '*.bias,bn*:weight-decay=0'", text);
  const size_t colon = text.rfind(':');
  if (colon == text.npos) return malformed;
  ParameterGroup group = {.parameters = absl::StrSplit(text.substr(0, colon), ',')};
  for (std::string& pattern : group.parameters) {
    absl::StripAsciiWhitespace(&pattern);
    if (pattern.empty()) return malformed;
  }
  for (const std::string_view setting : absl::StrSplit(text.substr(colon + 1), ',')) {
    const std::pair<std::string_view, std::string_view> sides =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    const std::string_view key = absl::StripAsciiWhitespace(sides.first);
    if (key != "lr" && key != "weight-decay" && key != "weight_decay") return malformed;
    std::optional<double>& value = key == "lr" ? group.learning_rate : group.weight_decay;
    if (value || !absl::SimpleAtod(sides.second, &value.emplace())) return malformed;
  }
  return group;
}

Syntax<Metric> OneMetric() {
  return {"NAME", [](const std::string& text) -> absl::StatusOr<Metric> {
            std::vector<std::string> names;
            for (int kind = 0; kind <= proto::Metric::Kind_MAX; ++kind) {
              if (absl::EqualsIgnoreCase(
                      text, names.emplace_back(MetricName(static_cast<MetricKind>(kind)))))
                return static_cast<Metric>(kind);
            }
            return Needs(absl::StrJoin(names, "|"), text);
          }};
}

void AddMetricsFlag(CLI::App& app, std::vector<Metric>& metrics) {
  const auto parse = [](const std::string& text) -> absl::StatusOr<std::vector<Metric>> {
    std::vector<Metric> named;
    for (const std::string_view name : absl::StrSplit(text, ',')) {
      ABSL_ASSIGN_OR_RETURN(named.emplace_back(),
                            OneMetric().parse(std::string(absl::StripAsciiWhitespace(name))));
    }
    return named;
  };
  AddFlag(app, "--metrics", metrics, Syntax<std::vector<Metric>>{"NAME,...", parse},
          "Such as accuracy, auc, logloss, precision, recall, f1, mae, mse, rmse or iou (default: "
          "by the target)");
}

// Without a `fallback`, the flag is required.
void AddModelFlags(CLI::App& app, std::string& model, TracingOptions& tracing,
                   const std::string& fallback = "") {
  app.option_defaults()->group("MODEL");
  const std::string kinds = absl::StrCat(
      absl::StrJoin(ZooNames(), ", "),
      ", an output folder, a model.py, or a .keras, .pt2, TorchScript or .podring file");
  const auto take_model = [&model](const std::string& text) {
    model = ZooNameOf(text, text).value_or(text);
  };
  AddAction(app, "--model", Text("MODEL"), take_model,
            fallback.empty() ? kinds : WithDefault(kinds, fallback))
      ->required(fallback.empty());
  const auto add_files = [&tracing](const std::string& list) {
    for (const std::string_view file : absl::StrSplit(list, ',', absl::SkipEmpty())) {
      tracing.py_files.emplace_back(file);
    }
  };
  Repeatable(AddAction(app, "--py-files", Text("LIST"), add_files,
                       "Modules, folders and zips that the model.py imports"));
  const auto configure = [&tracing](const std::pair<std::string, std::string>& entry) {
    tracing.config[entry.first] = entry.second;
  };
  Repeatable(AddAction(app, "--config", Named(AnyText()), configure,
                       "An entry of the config that the model.py's creators get"));
}

void AddTargetFlag(CLI::App& app, LossOptions& loss) {
  using Target = LossOptions::Target;
  AddFlag(
      app, "--target", loss.target,
      OneOf<Target>(
          {{"class", Target::kClass}, {"numbers", Target::kNumbers}, {"input", Target::kInput}}),
      "What the loss compares the prediction with (default: by the loss and the model)");
}

void AddLossFlags(CLI::App& app, LossOptions& loss) {
  using Kind = LossOptions::Kind;
  app.option_defaults()->group("LOSS");
  AddFlag(app, "--loss", loss.kind,
          OneOf<Kind>({{"cross-entropy", Kind::kCrossEntropy},
                       {"nll", Kind::kNll},
                       {"mse", Kind::kMse},
                       {"bce", Kind::kBce},
                       {"bce-with-logits", Kind::kBceWithLogits},
                       {"model", Kind::kModel}}),
          "As in torch.nn (default: the model's, or else cross-entropy)");
  AddTargetFlag(app, loss);
  AddFlag(app, "--label-smoothing", loss.label_smoothing, Real(), "For cross-entropy");
  AddFlag(app, "--class-weights", loss.class_weights, Reals(), "For cross-entropy and nll");
  AddFlag(app, "--ignore-index", loss.ignore_index, Whole<int>(),
          "The value in a mask that is no class (default: 255, unless that is one)");
}

void AddNormalizeFlag(CLI::App& app, std::optional<NormalizationOptions>& normalization) {
  AddFlag(app, "--normalize", normalization,
          Syntax<NormalizationOptions>{"auto|none|standard|MEAN/STD", ParseNormalization},
          "How values are scaled (default: the model's, or else auto)");
}

Syntax<FitOptions::Engine> Engines() {
  using Engine = FitOptions::Engine;
  return OneOf<Engine>({{"auto", Engine::kAuto}, {"torch", Engine::kTorch}});
}

constexpr const char* kEngineHelp = "Tuned kernels, or LibTorch only (default: auto)";

void AddStepFlags(CLI::App& app, FitOptions& fit) {
  app.option_defaults()->group("TRAINING");
  AddFlag(app, "--epochs", fit.epochs, Whole<int>(),
          "Passes over the data (default: 1, or for tabular and tcn by the table's size)");
  AddFlag(app, "--max-steps", fit.max_steps, Whole<int64_t>(),
          "End training early; still evaluate and save");
  AddFlag(app, "--batch-size", fit.batch_size, Whole<int>(),
          "Samples in a step, over all replicas (default: 32, or tabular's or tcn's own)");
  AddFlag(app, "--seed", fit.seed, Whole<uint64_t>(),
          "Decides initial weights, shuffling, augmentation and dropout (default: 0)");
  AddFlag(app, "--replicas", fit.replicas, Whole<int>(),
          "Slices of a batch. Equal replicas give equal weights on any number of executors "
          "(default: the checkpoint's, or --max-executors, or --num-executors)");
  AddFlag(app, "--engine", fit.engine, Engines(), kEngineHelp);
}

void AddOptimizerFlags(CLI::App& app, FitOptions& fit) {
  using Optimizer = FitOptions::Optimizer;
  app.option_defaults()->group("OPTIMIZER (the model's own settings come before these defaults)");
  AddFlag(app, "--optimizer", fit.optimizer,
          OneOf<Optimizer>({{"sgd", Optimizer::kSgd},
                            {"adam", Optimizer::kAdam},
                            {"adamw", Optimizer::kAdamW},
                            {"rmsprop", Optimizer::kRmsProp},
                            {"adagrad", Optimizer::kAdagrad},
                            {"sparse-adam", Optimizer::kSparseAdam}}),
          "As in torch.optim (default: sgd)");
  AddFlag(app, "--lr", fit.learning_rate, Real(),
          "Learning rate (default: 0.001 for adam and adamw, otherwise 0.01)");
  AddFlag(app, "--momentum", fit.momentum, Real(), "For sgd (default: 0.9) and rmsprop (0)");
  app.add_flag_function(
      "--nesterov", [&fit](int64_t votes) { fit.nesterov = votes > 0; }, "For sgd");
  AddFlag(app, "--weight-decay", fit.weight_decay, Real(),
          "Weight decay (default: 0.01 for adamw, otherwise 0)");
  AddFlag(app, "--betas", fit.betas, TwoReals(), "For adam and adamw (default: 0.9,0.999)");
  AddFlag(app, "--alpha", fit.alpha, Real(), "For rmsprop (default: 0.99)");
  AddFlag(app, "--eps", fit.eps, Real(), "For all but sgd (default: 1e-8, for adagrad 1e-10)");
  Repeatable(AddAction(
      app, "--param-group", Syntax<ParameterGroup>{"PATTERNS:SETTINGS", ParseParameterGroup},
      [&fit](const ParameterGroup& group) { fit.parameter_groups.push_back(group); },
      "Other settings for some parameters, as in '*.bias,bn*:lr=0.1,weight-decay=0'"));

  using Kind = ScheduleOptions::Kind;
  ScheduleOptions& schedule = fit.schedule;
  AddFlag(app, "--schedule", schedule.kind,
          OneOf<Kind>({{"constant", Kind::kConstant},
                       {"step", Kind::kStep},
                       {"cosine", Kind::kCosine},
                       {"one-cycle", Kind::kOneCycle},
                       {"plateau", Kind::kPlateau}}),
          "Of the learning rate (default: constant)");
  AddFlag(app, "--step-epochs", schedule.step_epochs, Whole<int>(), "For step: between two drops");
  AddFlag(app, "--gamma", schedule.gamma, Real(),
          "For step and plateau: a drop's factor (default: 0.1)");
  AddFlag(app, "--plateau-patience", schedule.plateau_patience, Whole<int>(),
          "For plateau: the epochs without a better score that it allows (default: 10)");
  AddFlag(app, "--min-lr", schedule.min_lr, Real(), "For plateau: the least rate (default: 0)");
  AddFlag(app, "--warmup-epochs", schedule.warmup_epochs, Real(), "Raise the rate over this many");
}

void AddPlainSettings(CLI::App& app, std::map<std::string, std::string>& settings) {
  for (const auto& [name, placeholder, help, group] : PlainSettings()) {
    app.option_defaults()->group(group.empty() ? "TRAINING" : group);
    const auto take = [&settings, key = name](const std::string& text) { settings[key] = text; };
    if (placeholder.empty()) {
      app.add_flag_function(
          "--" + name, [take](int64_t votes) { take(votes > 0 ? "true" : "false"); }, help);
    } else {
      AddAction(app, "--" + name, Text(placeholder), take, help);
    }
  }
}

void AddValidationFlags(CLI::App& app, DataOptions& reading, SelectionOptions& selection) {
  app.option_defaults()->group("VALIDATION");
  AddFlag(app, "--validation-data", reading.validation_data, Text("URI"),
          "Score this after each epoch, or none (default: the one beside the other two splits)");
  const auto take_split = [&reading](const std::string& text) -> absl::Status {
    constexpr std::string_view kLast = "last:";
    reading.validation_last = absl::StartsWithIgnoreCase(text, kLast);
    ABSL_ASSIGN_OR_RETURN(reading.validation_split,
                          Real().parse(text.substr(reading.validation_last ? kLast.size() : 0)));
    return absl::OkStatus();
  };
  AddRawFlag(app, "--validation-split", "[last:]X", take_split,
             "Or hold out this fraction of the training split; of series, always the latest");
  app.add_flag("--keep-best", selection.keep_best, "End with the weights of the best epoch");
  AddFlag(app, "--patience", selection.patience, Whole<int>(),
          "Stop after this many epochs without a better score");
  AddFlag(app, "--monitor", selection.monitor, OneMetric(),
          "The loss or a metric, for those two (default: accuracy, if the targets are classes) "
          "and for --schedule plateau (default: loss)");
}

void AddCheckpointFlags(CLI::App& app, CheckpointOptions& checkpoints) {
  app.option_defaults()->group("CHECKPOINTS");
  AddFlag(app, "--checkpoint-dir", checkpoints.dir, Text("URI"),
          "Keep checkpoints here for good (default: in the output, until the job succeeds)");
  const auto take_period = [&checkpoints](const std::string& text) {
    checkpoints.every_steps.reset();
    checkpoints.every.reset();
    absl::Duration time;
    if (int64_t steps = 0; absl::SimpleAtoi(text, &steps)) {
      checkpoints.every_steps = steps;
    } else if (absl::ParseDuration(text, &time)) {
      checkpoints.every = absl::ToChronoMilliseconds(time);
    } else {
      return Needs("a number of steps, or a time such as 30s or 10m", text);
    }
    return absl::OkStatus();
  };
  AddRawFlag(app, "--checkpoint-every", "STEPS|TIME", take_period,
             "Such as 500 or 30s (default: 1m with --checkpoint-dir)");
  AddFlag(app, "--checkpoint-keep", checkpoints.keep, Whole<int>(),
          "The newest so many (default: 3 with --checkpoint-dir)");
}

}  // namespace

Syntax<FitOptions::Precision> Precisions() {
  using Precision = FitOptions::Precision;
  return OneOf<Precision>({{"float32", Precision::kFloat32}, {"bf16", Precision::kBf16}});
}

void AddSeriesFlags(CLI::App& app, DataOptions& reading) {
  app.option_defaults()->group("FORECASTING (a trained model remembers these)");
  AddFlag(app, "--time-column", reading.time_column, Text("COLUMN"),
          "The dates or numbers that order a series' rows");
  AddFlag(app, "--window", reading.window, Whole<int>(), "The rows that the model sees");
  AddFlag(app, "--horizon", reading.horizon, Whole<int>(), "The rows after them that it forecasts");
  AddFlag(app, "--series-column", reading.series_column, Text("COLUMN"),
          "The id of each row's series, if there are several");
}

void AddOutputFlags(CLI::App& app, std::string& output, bool& overwrite, bool required,
                    const std::string& help) {
  CLI::Option* flag = AddFlag(app, "--output", output, Text("URI"), help)->required(required);
  app.add_flag("--overwrite", overwrite, "Replace an earlier output")->needs(flag);
}

CLI::Option* AddDataFlags(CLI::App& app, const std::string& name, std::string& uri,
                          DataOptions& reading) {
  CLI::Option* data =
      AddFlag(app, name, uri, Text("URI"),
              "The dataset's file or folder: a path, s3://BUCKET/KEY or nfs://HOST/PATH");
  AddFlag(app, "--test-data", reading.test_data, Text("URI"),
          "The test split, or none (default: the one in the dataset or beside it)");
  AddFlag(app, "--label-column", reading.label_column, Text("COLUMN"),
          "A name, first, last, none or a position from 1 (default: label, or first if no header)");
  const auto list = [](const std::string& text) -> std::vector<std::string> {
    return absl::StrSplit(text, ',', absl::SkipEmpty());
  };
  const auto add_input = [&reading, list](const std::pair<std::string, std::string>& input) {
    reading.inputs.emplace_back(input.first, list(input.second));
  };
  // `data prepare` has its dataset under that name, and keeps every column.
  if (name != "--input") {
    Repeatable(
        AddAction(app, "--input", Named(Text("C,...")), add_input,
                  "The columns of a parameter of forward (default: the column of its name)"));
  }
  const auto ignore = [&reading, list](const std::string& text) {
    reading.ignore_columns = list(text);
  };
  AddAction(app, "--ignore-columns", Text("C,..."), ignore, "Columns that are no features");
  const auto categorize = [&reading, list](const std::string& text) {
    reading.categorical = list(text);
  };
  AddAction(app, "--categorical", Text("C,..."), categorize,
            "Columns whose numbers are names, such as ids");
  AddFlag(app, "--schema", reading.schema, Text("FILE"),
          "How to read a table's columns; `data inspect` writes one");
  AddFlag(app, "--shape", reading.shape, Text("CxHxW"),
          "Of a sample, such as 784, 28x28 or 3x32x32");
  AddFlag(app, "--resize", reading.resize, Text("N|HxW"),
          "Scale each image's shorter side to N, or the image to HxW (default: the model's)");
  AddFlag(app, "--center-crop", reading.center_crop, Text("N|HxW"),
          "Then keep this much of its middle (default: the model's)");
  AddFlag(app, "--image-folder", reading.image_folder, Text("URI"),
          "Of the image files that a table names (default: the table's, or one in it)");
  using Order = DataOptions::ClassOrder;
  AddFlag(app, "--class-order", reading.class_order,
          OneOf<Order>({{"number", Order::kNumber}, {"text", Order::kText}}),
          "Of numbered class folders; text is torchvision's (default: the model's, or number)");
  return data->required();
}

CLI::Option* AddTrainFlags(CLI::App& app, TrainCommand& train) {
  FitOptions& fit = train.fit;
  AddJobFileFlag(app);
  CLI::Option* data = AddDataFlags(app, "--data", fit.data, fit.reading);
  AddNormalizeFlag(app, fit.normalization);
  AddOutputFlags(app, train.save.output, train.save.overwrite, /*required=*/false,
                 "The folder for the model, its figures and report.html");
  AddSeriesFlags(app, fit.reading);
  AddModelFlags(app, fit.model, fit.tracing, "lenet, tabular for a table, or tcn with --window");
  AddFlag(app, "--init-weights", fit.init_weights, Text("FILE"),
          "Start from this safetensors file, or this state dict from torch.save");
  AddFlag(app, "--continue-from", fit.continue_from, Text("URI"),
          "An output folder: go on with its weights, optimizer, schema and count of steps");
  app.add_flag("--new-head", fit.new_head, "Take all but the last layer from --init-weights");
  const auto freeze = [&fit](const std::string& patterns) { fit.freeze.push_back(patterns); };
  Repeatable(
      AddAction(app, "--freeze", Text("PATTERN,..."), freeze,
                "Modules to keep as they are, with their batch norms; '*,!fc' is all but fc"));
  AddStepFlags(app, fit);
  AddLossFlags(app, fit.loss);
  AddOptimizerFlags(app, fit);
  AddPlainSettings(app, fit.settings);
  AddFlag(
      app, "--color-jitter", fit.augmentation.color_jitter, Reals(),
      "Vary brightness, contrast, saturation and hue by these; one number is for the first three")
      ->group("AUGMENTATION");
  AddValidationFlags(app, fit.reading, fit.selection);
  AddMetricsFlag(app, fit.metrics);
  AddCheckpointFlags(app, fit.checkpoints);
  return data;
}

void AddApplyFlags(CLI::App& app, ApplyCommand& command) {
  ModelOptions& model = command.model;
  EvaluateOptions& run = command.run;
  const bool predicts = command.purpose == Model::Purpose::kPrediction;
  AddJobFileFlag(app);
  AddDataFlags(app, "--data", run.data, run.reading);
  app.get_option("--test-data")->description("The split to use (default: the one within --data)");
  AddNormalizeFlag(app, model.normalization);
  AddOutputFlags(app, command.output, command.overwrite, predicts,
                 predicts ? "A .csv, .parquet or .npy file, or a folder for masks"
                          : "A file for the figures, as JSON");
  if (predicts) {
    const auto keep = [&command](const std::string& text) {
      command.keep_columns = absl::StrSplit(text, ',', absl::SkipEmpty());
    };
    AddAction(app, "--keep-columns", Text("C,..."), keep,
              "Columns of the data to begin each row with");
    app.add_flag("--probabilities", command.probabilities,
                 "Give each class's probability in place of its score");
  }
  AddSeriesFlags(app, run.reading);
  AddModelFlags(app, model.model, model.tracing);
  AddFlag(app, "--weights", model.weights, Text("FILE"),
          "A safetensors file or a state dict, to replace the model's weights");
  AddFlag(app, "--seed", model.seed, Whole<uint64_t>(),
          WithDefault("For tracing a model.py", model.seed));
  AddFlag(app, "--batch-size", run.batch_size, Whole<int>(),
          "Samples at a time, over all replicas (default: 128)");
  AddFlag(app, "--replicas", run.replicas, Whole<int>(),
          "Slices of the data (default: --num-executors)");
  AddFlag(app, "--engine", run.engine, Engines(), kEngineHelp);
  if (!predicts) AddMetricsFlag(app, run.metrics);
  AddLossFlags(app, model.loss);
}

void AddImportFlags(CLI::App& app, ImportCommand& command) {
  FitOptions& job = command.job;
  AddOutputFlags(app, command.output, command.overwrite, /*required=*/true,
                 "The .podring file to write");
  AddDataFlags(app, "--data", job.data, job.reading)
      ->required(false)
      ->description("A dataset like the one to train on, for the form of its samples and labels");
  AddSeriesFlags(app, job.reading);
  AddModelFlags(app, job.model, job.tracing);
  app.get_option("--model")->description(
      "A model.py, a .keras, .pt2 or TorchScript file, or an output folder");
  AddTargetFlag(app, job.loss);
  AddFlag(app, "--seed", job.seed, Whole<uint64_t>(),
          "Decides a model.py's initial weights (default: 0)");
  AddFlag(app, "--epochs", job.epochs, Whole<int>(),
          "Record a model.py's scheduler for this many (default: 1)");
  AddFlag(app, "--max-steps", job.max_steps, Whole<int64_t>(),
          "If it steps after each batch, record this many steps, or at least 50000");
}

}  // namespace podring
