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
#include "data/encodings/encoder.h"
#include "data/encodings/lists.h"
#include "data/schema.h"
#include "data/tables/fit.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/data_glance.h"
#include "driver/job/importer.h"
#include "driver/job/loss_spec.h"
#include "driver/job/network.h"
#include "driver/job/padded_lists.h"
#include "driver/job/series_source.h"
#include "driver/job/tabular_source.h"
#include "models/files/saved_model.h"
#include "models/files/torch_weights.h"
#include "models/files/trained_model.h"
#include "models/graph/calls.h"
#include "models/zoo/tcn.h"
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
  if (data.schema().has_windowing()) return CatalogOfWindows(data.schema().windowing());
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

absl::StatusOr<ModelSource::WeightsFile> ReadWeights(std::string_view flag,
                                                     const std::string& uri) {
  if (const absl::StatusOr<storage::Entry> entry = storage::Stat(uri);
      entry.ok() && entry->folder) {
    return storage::BadFile(absl::StrCat(flag, " ", uri),
                            "is a folder; name the file in it, such as model.safetensors");
  }
  absl::StatusOr<absl::Cord> bytes = storage::ReadLargeFile(uri);
  if (!bytes.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", bytes.status().message()));
  }
  ModelSource::WeightsFile file = {.name = absl::StrCat(flag, " ", uri),
                                   .contents = *std::move(bytes)};
  if (!IsTorchFile(file.contents)) return file;
  absl::StatusOr<safetensors::Tensors> tensors = ParseTorchWeights(file.contents);
  if (!tensors.ok()) return storage::BadFile(file.name, tensors.status().message());
  file.contents = safetensors::Serialize({.tensors = *std::move(tensors)});
  return file;
}

absl::StatusOr<bool> IsOwnFormat(const storage::Entry& entry) {
  if (entry.folder || entry.name().ends_with(".podring")) return true;
  std::string head(std::min<int64_t>(entry.size, 16), '\0');
  ABSL_RETURN_IF_ERROR(
      storage::ReadAt(entry, 0, std::span(reinterpret_cast<uint8_t*>(head.data()), head.size())));
  return IsSavedModel(head);
}

void TakeTransforms(const proto::Schema& from, proto::Schema& schema) {
  TakeEncodings(from, schema, /*all=*/true);
  if (from.has_resizing()) *schema.mutable_resizing() = from.resizing();
  if (from.has_windowing()) *schema.mutable_windowing() = from.windowing();
}

// Weights go with the vocabularies, the windows and the resizing that they were trained with.
absl::Status AddEncodings(const ModelOptions& options, const ModelUse& use, bool takes_categories,
                          proto::Schema& schema) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::SavedModel> trained,
                        ModelBeside(options.weights));
  if (trained && trained->schema().has_resizing() && !schema.has_resizing())
    *schema.mutable_resizing() = trained->schema().resizing();
  if (trained && trained->schema().has_windowing() && !schema.has_windowing())
    *schema.mutable_windowing() = trained->schema().windowing();
  if (schema.has_windowing()) return absl::OkStatus();
  if (use.data.has_windowing()) {
    ABSL_ASSIGN_OR_RETURN(
        const proto::TableCensus census,
        SurveyWindows(use.fits_encodings ? use.aids.surveyor : TableSurveyor(), use.data));
    *schema.mutable_windowing() = census.windowing();
    return absl::OkStatus();
  }
  if (trained && trained->schema().table_width() > 0)
    TakeEncodings(trained->schema(), schema, /*all=*/true);
  if (schema.table_width() > 0 || !use.fits_encodings) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(
      const proto::TableCensus census,
      use.aids.surveyor.Survey(
          use.data, takes_categories ? proto::SurveyTable::OWN : proto::SurveyTable::ZOO));
  TakeEncodings(FitAsStored(census, takes_categories), schema, /*all=*/true);
  return absl::OkStatus();
}

// A module that an estimator has trained before brings its vocabularies. Its lists are left to
// PadListsFor, since a trace names those before any training too.
void KeepTrainedEncodings(const proto::Schema& model, proto::Schema& data) {
  if (data.table_width() == 0) return;
  for (const proto::Encoding& trained : model.encodings()) {
    auto& encodings = *data.mutable_encodings();
    const auto fitted = std::ranges::find(encodings, NameOf(trained),
                                          [](const proto::Encoding& each) { return NameOf(each); });
    if (fitted == encodings.end()) {
      *encodings.Add() = trained;
    } else if (!PadsNumbers(trained)) {
      *fitted = trained;
    }
  }
}

// Gives `use` the encodings that the model is to have.
absl::StatusOr<proto::SavedModel> ReadOrImport(const Launcher& launcher,
                                               const ModelOptions& options, ModelUse& use,
                                               proto::Catalog& catalog) {
  if (use.aids.imported != nullptr) {
    ABSL_RETURN_IF_ERROR(
        AddEncodings(options, use, /*takes_categories=*/true, *use.data.mutable_schema()));
    return *use.aids.imported;
  }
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
    TakeTransforms(saved.schema(), *use.data.mutable_schema());
    ABSL_RETURN_IF_ERROR(
        AddEncodings(options, use, /*takes_categories=*/true, *use.data.mutable_schema()));
    return saved;
  }

  ABSL_RETURN_IF_ERROR(
      AddEncodings(options, use, /*takes_categories=*/true, *use.data.mutable_schema()));

  const ContextOptions& context = launcher.options().context;
  const auto find_catalog = [&] { return FindCatalog(launcher, uri, use.data); };
  if (!IsPythonModel(uri)) return ImportModelFile(context, uri, find_catalog, use.aids.imports);
  if (!use.fits_encodings) AddListPadding(launcher.on_kubernetes(), use.data);
  ABSL_ASSIGN_OR_RETURN(catalog, find_catalog());
  // A fault in the data is no fault of the model's.
  if (catalog.columns().empty() && !catalog.features().fault().empty()) {
    return absl::InvalidArgumentError(catalog.features().fault());
  }
  return TraceModelFile(context, options, catalog, use.job, use.aids.imports);
}

}  // namespace

bool IsZooModel(std::string_view model) {
  return IsSizedByTable(model) || CheckZooName(model).ok();
}

bool IsSizedByTable(std::string_view model) { return model == kTabular || model == kTcn; }

std::optional<std::string> ZooNameOf(std::string_view model, const std::string& path) {
  std::string name = absl::AsciiStrToLower(model);
  if (!IsZooModel(name)) return std::nullopt;
  if (name != model && !absl::IsNotFound(storage::Stat(path).status())) return std::nullopt;
  return name;
}

absl::Status UnknownModel(std::string_view model) {
  return absl::InvalidArgumentError(absl::StrCat(CheckZooName(model).message(), ", ", kTabular,
                                                 ", ", kTcn,
                                                 ", or give a model's file or an output folder"));
}

bool IsPythonModel(std::string_view model) {
  const std::string name = storage::Name(model);
  return absl::EndsWithIgnoreCase(name, ".py") || absl::EndsWithIgnoreCase(name, ".keras");
}

absl::StatusOr<ModelSource> ReadModelSource(const Launcher& launcher, const ModelOptions& options,
                                            ModelUse use) {
  if (IsSizedByTable(options.model) && !options.network) {
    return absl::InvalidArgumentError(
        options.model +
        " takes its sizes from a table as it trains; pass --data, or an output folder as --model");
  }
  if (options.model.empty() && !options.network) {
    return absl::InvalidArgumentError(
        "--model is missing; give an output folder or a model's file");
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--model", options.model));
  ABSL_RETURN_IF_ERROR(CheckTracingFlags(options));
  ModelSource source = {.name = options.model.empty() ? "the network" : options.model};
  if (!options.weights.empty()) {
    ABSL_ASSIGN_OR_RETURN(source.weights, ReadWeights(use.weights_flag, options.weights));
  }

  if (options.network) {
    source.build = NetworkBuilder{.name = source.name, .definition = options.network};
  } else if (IsZooModel(options.model)) {
    source.build = std::bind_front(ZooModel, options.model);
  } else {
    ABSL_ASSIGN_OR_RETURN(source.saved, ReadOrImport(launcher, options, use, source.catalog));
    const absl::StatusOr<Model> model = Model::Create(source.saved.graph());
    if (!model.ok()) return storage::BadFile(options.model, model.status().message());
    KeepTrainedEncodings(source.saved.schema(), *use.data.mutable_schema());
    PadListsFor(source.saved, *use.data.mutable_schema());

    if (IsPythonModel(options.model)) {
      source.trace = [context = launcher.options().context, options, catalog = source.catalog,
                      job = use.job, imports = use.aids.imports](int64_t steps) mutable {
        job.steps = steps;
        return TraceModelFile(context, options, catalog, job, imports);
      };
    } else if (TargetDependsOnLabels(options.loss, source)) {
      source.catalog = FindCatalog(launcher, options.model, use.data).value_or(proto::Catalog());
    }
  }
  if (source.build) {
    ABSL_RETURN_IF_ERROR(
        AddEncodings(options, use, /*takes_categories=*/false, *use.data.mutable_schema()));
  }
  if (use.data.schema().table_width() > 0)
    TakeEncodings(use.data.schema(), *source.saved.mutable_schema(), /*all=*/true);
  if (use.data.schema().has_resizing())
    *source.saved.mutable_schema()->mutable_resizing() = use.data.schema().resizing();
  if (use.data.schema().has_windowing())
    RememberWindows(use.data.schema().windowing(), source.saved);
  if (options.loss.target == LossOptions::Target::kInput) {
    source.saved.mutable_recipe()->set_input_asked_for(true);
  }
  if (source.weights) {
    ABSL_RETURN_IF_ERROR(TakeNormalizationOfWeights(options.weights, source));
  }
  return source;
}

absl::StatusOr<ModelSource> ReadModelToTrain(const Launcher& launcher, FitOptions& options,
                                             const proto::DataSpec& data, SessionAids aids,
                                             const proto::Continuation& earlier) {
  aids.surveyor.on_kubernetes = launcher.on_kubernetes();
  const TableSurveyor& surveyor = aids.surveyor;
  if (data.has_windowing() && options.model == kTabular && !options.network)
    return absl::InvalidArgumentError("tabular takes rows, not windows; use --model tcn");
  if (!options.network && (options.model.empty() ? data.has_windowing() : options.model == kTcn)) {
    ABSL_RETURN_IF_ERROR(CheckTracingFlags({.tracing = options.tracing}));
    ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, SurveyWindows(surveyor, data));
    return TcnSource(census, options);
  }
  if (!options.network && (options.model.empty() || options.model == kTabular)) {
    ABSL_RETURN_IF_ERROR(CheckTracingFlags({.tracing = options.tracing}));
    const bool may_be_tabular = !options.model.empty() || options.init_weights.empty();
    ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census,
                          surveyor.Survey(may_be_tabular ? data : proto::DataSpec(),
                                          options.model.empty() ? proto::SurveyTable::DEFAULT
                                                                : proto::SurveyTable::TABULAR));
    if (census.tabular()) return TabularSource(census, options);
  }
  if (options.model.empty() && !options.network) options.model = "lenet";
  const ModelOptions model = {.model = options.model,
                              .weights = options.init_weights,
                              .seed = options.seed.value_or(0),
                              .network = options.network,
                              .tracing = options.tracing,
                              .loss = options.loss};
  const ModelUse use = {
      .weights_flag = "--init-weights",
      .data = data,
      .job = {.epochs = options.epochs.value_or(1),
              .steps = options.max_steps.value_or(0),
              .executor_bytes = surveyor.on_executors ? launcher.executor_memory_bytes() : 0,
              .earlier_epochs = earlier.epochs(),
              .earlier_steps = earlier.steps()},
      .aids = aids,
      .fits_encodings = true};
  ABSL_ASSIGN_OR_RETURN(ModelSource source, ReadModelSource(launcher, model, use));
  if (source.weights) source.weights->new_head = options.new_head;
  return source;
}

}  // namespace podring
