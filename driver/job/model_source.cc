#include "driver/job/model_source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>
#include <utility>

#include "common/text/flag_checks.h"
#include "data/dataset.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/data_glance.h"
#include "driver/job/importer.h"
#include "driver/job/loss_spec.h"
#include "driver/job/network.h"
#include "models/files/saved_model.h"
#include "models/files/trained_model.h"
#include "models/graph/calls.h"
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

// With --shape, the data need not be at hand. The catalog then has only that.
absl::StatusOr<proto::Catalog> FindCatalog(const Launcher& launcher, const std::string& model,
                                           const proto::DataSpec& data) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::Field> given, GivenInput(data));
  // The pods' server may take long to prove out of reach. The executors then see whether labels
  // would have fitted.
  const bool out_of_reach = given && launcher.on_kubernetes() && storage::IsRemote(data.uri());
  absl::StatusOr<proto::Catalog> catalog = absl::NotFoundError("");
  if (!data.uri().empty() && !out_of_reach) catalog = ReadCatalog(data);
  if (given && (!catalog.ok() || !catalog->features().fault().empty())) {
    *catalog.emplace().mutable_features()->mutable_field() = *given;
  }
  if (catalog.ok() || (!data.uri().empty() && !launcher.on_kubernetes())) return catalog;
  const std::string cause = data.uri().empty()
                                ? ""
                                : absl::StrCat(", and the data cannot be read from here (",
                                               catalog.status().message(), ")");
  return storage::BadFile(model, absl::StrCat("needs the shape of a sample", cause,
                                              "; pass --shape, such as --shape 1x28x28"));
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
                                               proto::Catalog& catalog) {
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
  const auto find_catalog = [&] { return FindCatalog(launcher, uri, use.data); };
  if (!IsPythonModel(uri)) return ImportModelFile(context, uri, find_catalog);
  ABSL_ASSIGN_OR_RETURN(catalog, find_catalog());
  // A fault in the data is no fault of the model's.
  if (catalog.columns().empty() && !catalog.features().fault().empty()) {
    return absl::InvalidArgumentError(catalog.features().fault());
  }
  return TraceModelFile(context, options, catalog, use.epochs, use.max_steps);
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
    ABSL_ASSIGN_OR_RETURN(source.saved, ReadOrImport(launcher, options, use, source.catalog));
    const absl::StatusOr<Model> model = Model::Create(source.saved.graph());
    if (!model.ok()) return storage::BadFile(options.model, model.status().message());

    if (IsPythonModel(options.model)) {
      source.trace = [context = launcher.options().context, options, catalog = source.catalog,
                      epochs = use.epochs](int64_t steps) {
        return TraceModelFile(context, options, catalog, epochs, steps);
      };
    } else if (TargetDependsOnLabels(options.loss, source)) {
      source.catalog = FindCatalog(launcher, options.model, use.data).value_or(proto::Catalog());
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
