#include "driver/job/model_source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>
#include <utility>

#include "common/text/flag_checks.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/data_glance.h"
#include "driver/job/importer.h"
#include "driver/job/loss_spec.h"
#include "driver/job/network.h"
#include "models/files/saved_model.h"
#include "models/files/trained_model.h"
#include "models/graph/program.h"
#include "models/zoo/zoo.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::Status CheckTracingFlags(const ModelOptions& options) {
  const TracingOptions& tracing = options.tracing;
  const bool traced = !options.network && IsPythonModel(options.model);
  constexpr std::string_view kPython = "a --model that is a .py file";
  ABSL_RETURN_IF_ERROR(CheckApplies("--py-files", !tracing.py_files.empty(), traced, kPython));
  ABSL_RETURN_IF_ERROR(CheckApplies("--config", !tracing.config.empty(), traced, kPython));
  for (const std::string& file : tracing.py_files) {
    ABSL_RETURN_IF_ERROR(CheckUtf8("--py-files", file));
  }
  for (const auto& [key, value] : tracing.config) {
    ABSL_RETURN_IF_ERROR(CheckUtf8("--config", key + value));
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> FindShape(const Launcher& launcher, const std::string& model,
                                const proto::DataSpec& data) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<Shape> given, GivenShape(data));
  if (given) return *given;
  constexpr std::string_view kNeed = "needs the shape of a sample";
  constexpr std::string_view kFix = "; pass --shape, such as --shape 1x28x28";
  if (data.uri().empty()) return storage::BadFile(model, absl::StrCat(kNeed, kFix));
  absl::StatusOr<Shape> shape = GlanceAtShape(data);
  if (shape.ok() || !launcher.on_kubernetes()) return shape;
  return storage::BadFile(model, absl::StrCat(kNeed, ", and the data cannot be read from here (",
                                              shape.status().message(), ")", kFix));
}

LabelSummary LabelsAtHand(const Launcher& launcher, const proto::DataSpec& data,
                          int64_t sample_size) {
  // With --shape the driver need not reach the pods' server, which may take long to prove that it
  // cannot. The executors then see whether labels would have fitted.
  const bool out_of_reach =
      launcher.on_kubernetes() && storage::IsRemote(data.uri()) && !data.shape().empty();
  return data.uri().empty() || out_of_reach ? LabelSummary() : SummarizeLabels(data, sample_size);
}

absl::StatusOr<bool> IsOwnFormat(const storage::Entry& entry) {
  if (entry.folder || entry.name().ends_with(".podring")) return true;
  std::string head(std::min<int64_t>(entry.size, 16), '\0');
  ABSL_RETURN_IF_ERROR(
      storage::ReadAt(entry, 0, std::span(reinterpret_cast<uint8_t*>(head.data()), head.size())));
  return IsSavedModel(head);
}

absl::StatusOr<proto::SavedModel> ReadOrImport(const Launcher& launcher,
                                               const ModelOptions& options, const ModelUse& use,
                                               LabelSummary& labels) {
  const std::string& uri = options.model;
  const absl::StatusOr<storage::Entry> entry = storage::Stat(uri);
  if (absl::IsNotFound(entry.status()) && uri.find_first_of("./") == uri.npos) {
    return UnknownModel(uri);
  }
  if (!entry.ok()) {
    return absl::Status(entry.status().code(), absl::StrCat("--model ", entry.status().message()));
  }
  ABSL_ASSIGN_OR_RETURN(const bool own, IsOwnFormat(*entry));
  if (own) {
    ABSL_ASSIGN_OR_RETURN(proto::SavedModel saved, ReadSavedModel(uri));
    if (entry->folder) {
      ABSL_RETURN_IF_ERROR(AddOptimizerFromSummary(uri, *saved.mutable_recipe()));
    }
    return saved;
  }

  const ContextOptions& context = launcher.options().context;
  const auto find_shape = [&] { return FindShape(launcher, uri, use.data); };
  if (IsPythonModel(uri)) {
    ABSL_ASSIGN_OR_RETURN(const Shape shape, find_shape());
    labels = LabelsAtHand(launcher, use.data, shape.size());
    return TraceModelFile(context, options, shape, labels, use.epochs, use.max_steps);
  }
  // A server may take long to prove out of reach, so it is asked only if the file needs that.
  std::optional<Shape> at_hand;
  if (!use.data.shape().empty() || !storage::IsRemote(use.data.uri())) {
    if (const absl::StatusOr<Shape> shape = find_shape(); shape.ok()) at_hand = *shape;
  }
  return ImportModelFile(context, uri, at_hand, find_shape);
}

}  // namespace

bool IsZooModel(std::string_view model) { return CheckZooName(model).ok(); }

std::optional<std::string> ZooNameOf(std::string_view model, const std::string& path) {
  std::string name = absl::AsciiStrToLower(model);
  if (!IsZooModel(name)) return std::nullopt;
  if (name != model && !absl::IsNotFound(storage::Stat(path).status())) return std::nullopt;
  return name;
}

absl::Status UnknownModel(std::string_view model) {
  return absl::InvalidArgumentError(
      absl::StrCat(CheckZooName(model).message(), ", or give a model's file or an output folder"));
}

bool IsPythonModel(std::string_view model) {
  return absl::EndsWithIgnoreCase(storage::Name(model), ".py");
}

absl::StatusOr<ModelSource> ReadModelSource(const Launcher& launcher, const ModelOptions& options,
                                            const ModelUse& use) {
  if (options.model.empty() && !options.network) {
    return absl::InvalidArgumentError(
        "--model is missing; give an output folder or a model's file");
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--model", options.model));
  ABSL_RETURN_IF_ERROR(CheckTracingFlags(options));
  ModelSource source = {.name = options.model.empty() ? "the network" : options.model};
  if (!options.weights.empty()) {
    absl::StatusOr<std::string> bytes = storage::ReadFile(options.weights, kMaxModelFileBytes);
    if (!bytes.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(use.weights_flag, ": ", bytes.status().message()));
    }
    source.weights = {.name = absl::StrCat(use.weights_flag, " ", options.weights),
                      .contents = *std::move(bytes)};
  }

  if (options.network) {
    source.build = NetworkBuilder{.name = source.name, .definition = options.network};
  } else if (IsZooModel(options.model)) {
    source.build = std::bind_front(ZooModel, options.model);
  } else {
    ABSL_ASSIGN_OR_RETURN(source.saved, ReadOrImport(launcher, options, use, source.labels));
    const absl::StatusOr<Model> model = Model::Create(source.saved.graph());
    if (!model.ok()) return storage::BadFile(options.model, model.status().message());
    *source.saved.mutable_graph() = model->graph();
    if (IsPythonModel(options.model)) {
      source.trace = [context = launcher.options().context, options, labels = source.labels,
                      epochs = use.epochs](const Shape& input, int64_t steps) {
        return TraceModelFile(context, options, input, labels, epochs, steps);
      };
    } else if (TargetDependsOnLabels(options.loss, source)) {
      source.labels = LabelsAtHand(launcher, use.data, CountOf(model->input_dims()));
    }
  }
  if (options.loss.target == LossOptions::Target::kInput) {
    source.saved.mutable_recipe()->set_input_asked_for(true);
  }
  if (source.weights) {
    ABSL_RETURN_IF_ERROR(TakeNormalizationOfWeights(options.weights, source));
  }
  return source;
}

absl::StatusOr<ModelSource> ReadModelToTrain(const Launcher& launcher, const FitOptions& options,
                                             const proto::DataSpec& data) {
  const ModelOptions model = {.model = options.model,
                              .weights = options.init_weights,
                              .seed = options.seed,
                              .network = options.network,
                              .tracing = options.tracing,
                              .loss = options.loss};
  const ModelUse use = {.weights_flag = "--init-weights",
                        .data = data,
                        .epochs = options.epochs,
                        .max_steps = options.max_steps.value_or(0)};
  return ReadModelSource(launcher, model, use);
}

}  // namespace podring
