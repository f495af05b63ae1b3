#include "driver/job/importer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <google/protobuf/json/json.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "common/os/spool.h"
#include "common/os/subprocess.h"
#include "common/text/lines.h"
#include "common/text/quoted.h"
#include "driver/clusters/local_cluster.h"
#include "driver/job/loss_spec.h"
#include "models/files/output_folder.h"
#include "models/files/saved_model.h"
#include "models/files/trained_model.h"
#include "models/graph/calls.h"
#include "models/graph/model.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

// The modules of python/podring/_tracing.
constexpr EmbeddedFile kTracerModules[] = {
#include "_tracing.inc"
};

// The package gets a name that none of the user's modules has, not even an installed podring.
constexpr std::string_view kTracerPackage = "_podring_tracing";

// The exit statuses of the tracer and of `podring-executor import`.
constexpr int kRefused = 2;
constexpr int kNeedsShape = 3;

// The end of a file, or nothing if there is none.
std::string TailOf(const fs::path& path) {
  constexpr int64_t kMostBytes = 16 << 10;
  std::ifstream file(path, std::ios::ate);
  std::string tail(std::clamp<int64_t>(file.tellg(), 0, kMostBytes), '\0');
  file.seekg(-std::ssize(tail), std::ios::end).read(tail.data(), std::ssize(tail));
  return tail;
}

std::string LastLineOf(const fs::path& path) { return std::string(LastLine(TailOf(path))); }

// What the flags say of the cross-entropy that a model of masks gets, or null if they rule it out.
nlohmann::json MaskLossJson(const LossOptions& loss) {
  if (loss.kind.value_or(LossOptions::Kind::kCrossEntropy) != LossOptions::Kind::kCrossEntropy ||
      loss.target.value_or(LossOptions::Target::kNumbers) != LossOptions::Target::kNumbers)
    return nullptr;
  // MakeLossSpec refuses a smoothing that is out of range.
  const double smoothing = loss.label_smoothing.value_or(0);
  nlohmann::json flags = {{"label_smoothing", smoothing >= 0 && smoothing <= 1 ? smoothing : 0},
                          {"class_weights", loss.class_weights}};
  if (loss.ignore_index) flags["ignore_index"] = *loss.ignore_index;
  return flags;
}

nlohmann::json JsonOf(const google::protobuf::Message& message) {
  std::string text;
  const absl::Status written =
      google::protobuf::json::MessageToJsonString(message, &text,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true});
  return nlohmann::json::parse(written.ok() ? text : "{}");
}

std::string TextOf(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// All that the tracer is told but the places of files.
nlohmann::json TraceRequest(const ModelOptions& options, const proto::Catalog& catalog,
                            const TracedJob& traced) {
  const LossOptions& loss = options.loss;
  return {{"config", options.tracing.config},
          {"seed", options.seed},
          {"catalog", JsonOf(catalog)},
          {"with_loss", !loss.kind || loss.kind == LossOptions::Kind::kModel},
          {"target", loss.target ? proto::LossSpec::Target_Name(TargetSpec(*loss.target)) : ""},
          {"mask_loss", MaskLossJson(loss)},
          {"epochs", traced.epochs},
          {"steps", traced.steps},
          {"earlier_epochs", traced.earlier_epochs},
          {"earlier_steps", traced.earlier_steps},
          {"executor_bytes", traced.executor_bytes},
          {"most_weights", kMaxStateFloats}};
}

// Each input of a trained model, with the dims of a sample and the normalization that it gets.
nlohmann::json NormalizedInputs(const proto::SavedModel& saved) {
  const auto& fields = saved.schema().inputs();
  nlohmann::json inputs = nlohmann::json::array();
  for (const proto::Value& input : saved.graph().inputs()) {
    const auto field = std::ranges::find(fields, input.name(), &proto::Field::name);
    const bool has_own = fields.size() > 1 && field != fields.end();
    inputs.push_back({{"name", input.name()},
                      {"dims", DimsOfSample(input)},
                      {"normalization",
                       JsonOf(has_own ? field->normalization() : saved.recipe().normalization())}});
  }
  return inputs;
}

// The first column whose values are not those that the model gets, if there is any.
const proto::Encoding* FirstEncoded(const proto::Schema& schema) {
  const auto found = std::ranges::find_if(schema.encodings(), [&](const proto::Encoding& encoding) {
    const std::string& column =
        encoding.name().empty() ? encoding.source().name() : encoding.name();
    const auto reads = [&](const proto::Field& input) {
      return input.columns().empty() || std::ranges::count(input.columns(), column) > 0;
    };
    return encoding.transform_case() > proto::Encoding::kFill && !encoding.source().label() &&
           std::ranges::any_of(schema.inputs(), reads);
  });
  return found == schema.encodings().end() ? nullptr : &*found;
}

// One import, with a private folder that ends with it.
class Import {
 public:
  Import(const ContextOptions& context, const std::string& model, WarmImporter* warm = nullptr)
      : context_(context), model_(model), warm_(warm) {}
  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;
  ~Import() {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
  }

  absl::Status MakeFolder() {
    std::error_code error;
    std::string pattern = fs::temp_directory_path(error) / "podring-import-XXXXXX";
    if (!error && mkdtemp(pattern.data()) == nullptr) error.assign(errno, std::generic_category());
    if (error) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot make a temporary folder to import ", model_, ": ", error.message(),
                       "; set TMPDIR to a folder that can be written"));
    }
    folder_ = pattern;
    return absl::OkStatus();
  }

  // Copies a file that is on a server.
  absl::StatusOr<fs::path> PathOf(const std::string& uri) const {
    ABSL_RETURN_IF_ERROR(storage::Stat(uri).status());
    if (!storage::IsRemote(uri)) return fs::absolute(storage::Location(uri).path);
    ABSL_ASSIGN_OR_RETURN(const absl::Cord contents, storage::ReadLargeFile(uri));
    fs::path copy = folder_ / "copies" / storage::Name(uri);
    ABSL_RETURN_IF_ERROR(storage::WriteFile(copy.string(), contents));
    return copy;
  }

  // Returns the trace's path.
  absl::StatusOr<fs::path> Trace(const TracingOptions& tracing, nlohmann::json request) const {
    ABSL_ASSIGN_OR_RETURN(const fs::path file, PathOf(model_));
    request["model"] = file.string();
    ABSL_ASSIGN_OR_RETURN(request["py_files"], ImportPath(tracing));
    request["opened"] = (folder_ / "opened").string();
    return RunPython("model_file", "was not traced", std::move(request));
  }

  // The user's files that the last Trace has read.
  std::vector<std::string> OpenedFiles() const {
    std::ifstream list(folder_ / "opened");
    std::vector<std::string> files;
    for (std::string file; std::getline(list, file, '\0');) files.push_back(file);
    return files;
  }

  absl::StatusOr<fs::path> WriteKeras(const proto::SavedModel& saved, bool raw_input) const {
    const std::string weights = folder_ / kWeightsFile;
    ABSL_RETURN_IF_ERROR(storage::WriteFile(weights, saved.weights()));
    const nlohmann::json request = {
        {"config", saved.keras_config()},
        {"weights", weights},
        {"inputs", raw_input ? NormalizedInputs(saved) : nlohmann::json::array()}};
    return RunPython("keras_export", "was not exported", request);
  }

  // Nothing if it needs a catalog.
  absl::StatusOr<std::optional<proto::SavedModel>> Convert(
      const fs::path& file, const proto::Catalog* catalog = nullptr) const {
    const std::string output = folder_ / "imported.podring";
    std::vector<std::string> arguments = {file, "--output", output};
    if (catalog != nullptr) {
      arguments.insert(arguments.end(), {"--catalog", folder_ / "catalog"});
      ABSL_RETURN_IF_ERROR(storage::WriteFile(arguments.back(), catalog->SerializeAsString()));
    }
    ABSL_ASSIGN_OR_RETURN(const Exit ending, RunImporter(std::move(arguments)));
    if (ending.status == kNeedsShape && catalog == nullptr)
      return std::optional<proto::SavedModel>();
    if (ending.status == kRefused) return Refuse(LastLineOf(log()));
    if (!ending.status) {
      return Refuse(absl::StrCat("was not imported, as podring-executor ", ending.description,
                                 "; if the file is damaged, save it again"));
    }
    if (ending.status != 0) {
      return storage::Fault(absl::StatusCode::kInternal, model_,
                            "was not imported, as podring-executor " + Described(ending));
    }
    ABSL_ASSIGN_OR_RETURN(const std::string graph, storage::ReadFile(output, kMaxModelFileBytes));
    ABSL_ASSIGN_OR_RETURN(proto::SavedModel saved, ParseSavedModel(graph));
    // The mapping outlives the folder.
    ABSL_ASSIGN_OR_RETURN(const absl::Cord weights, MapFile(folder_ / kWeightsFile));
    saved.set_weights(weights);
    return std::optional(std::move(saved));
  }

 private:
  fs::path log() const { return folder_ / "log.txt"; }

  absl::StatusOr<Exit> RunImporter(std::vector<std::string> arguments) const {
    if (warm_ != nullptr && warm_->Start().ok()) return warm_->Run(arguments, log(), context_.stop);
    arguments.insert(arguments.begin(), {ExecutorProgram(context_.executor_program), "import"});
    const absl::StatusOr<pid_t> pid = Spawn(arguments, {.log = log()});
    if (!pid.ok()) return NoExecutorProgram(pid.status());
    return Finish(*pid, context_.stop);
  }

  // Runs a module of the tracer on the request, and returns the file that it has written.
  absl::StatusOr<fs::path> RunPython(std::string_view module, std::string_view undone,
                                     nlohmann::json request) const {
    fs::path output = folder_ / "output";
    const fs::path fault = folder_ / "fault.txt";
    request["output"] = output.string();
    request["fault"] = fault.string();
    ABSL_ASSIGN_OR_RETURN(const std::string script, WriteTracer(module));
    const std::string request_file = folder_ / "request.json";
    ABSL_RETURN_IF_ERROR(storage::WriteFile(request_file, TextOf(request)));

    const char* chosen = std::getenv("PODRING_PYTHON");
    const std::string python = chosen == nullptr || *chosen == '\0' ? "python3" : chosen;
    constexpr std::string_view kFix = "; set PODRING_PYTHON to a Python that has torch";
    const absl::StatusOr<pid_t> pid = Spawn({python, "-B", script, request_file}, {.log = log()});
    if (!pid.ok()) return Refuse(absl::StrCat(pid.status().message(), kFix));
    ABSL_ASSIGN_OR_RETURN(const Exit ending, Finish(*pid, context_.stop));
    if (const std::string cause = TailOf(fault); !cause.empty()) return Refuse(cause);
    if (ending.status != 0 || !storage::Stat(output.string()).ok()) {
      return Refuse(absl::StrCat(undone, ", as ", python, " ", Described(ending),
                                 ending.status ? kFix : "; try to run it by itself"));
    }
    std::fputs(TailOf(log()).c_str(), stderr);  // What the user's code printed.
    return output;
  }

  // Returns the script that runs the module.
  absl::StatusOr<std::string> WriteTracer(std::string_view module) const {
    for (const auto& [name, text] : kTracerModules) {
      ABSL_RETURN_IF_ERROR(storage::WriteFile((folder_ / kTracerPackage / name).string(), text));
    }
    // Under -I or PYTHONSAFEPATH, Python does not look beside its script. Collecting garbage
    // would only slow the loading of torch.
    constexpr std::string_view kFindPackage =
        "import gc, os, sys\ngc.disable()\nsys.path.insert(0, os.path.dirname(__file__))\n";
    std::string script = folder_ / "podring_tracer.py";
    ABSL_RETURN_IF_ERROR(
        storage::WriteFile(script, absl::StrCat(kFindPackage, "from ", kTracerPackage, ".", module,
                                                " import main\nmain()\n")));
    return script;
  }

  absl::Status Refuse(std::string_view cause) const { return storage::BadFile(model_, cause); }

  std::string Described(const Exit& ending) const {
    const std::string line = LastLineOf(log());
    return line.empty() ? ending.description : absl::StrCat(ending.description, " (", line, ")");
  }

  // A module or a package is found through the folder that holds it. Any other folder may hold
  // modules, or be a package without an __init__.py.
  absl::StatusOr<std::vector<std::string>> ImportPath(const TracingOptions& tracing) const {
    std::vector<std::string> entries;
    for (const std::string& uri : tracing.py_files) {
      const absl::StatusOr<fs::path> path = PathOf(uri);
      if (!path.ok()) {
        return absl::InvalidArgumentError(absl::StrCat("--py-files: ", path.status().message()));
      }
      std::error_code absent;
      const bool module = path->extension() == ".py" || fs::exists(*path / "__init__.py", absent);
      if (!module) entries.push_back(*path);
      if (module || fs::is_directory(*path, absent)) entries.push_back(path->parent_path());
    }
    return entries;
  }

  const ContextOptions& context_;
  const std::string& model_;
  WarmImporter* warm_;
  fs::path folder_;
};

}  // namespace

absl::StatusOr<proto::SavedModel> TraceModelFile(const ContextOptions& context,
                                                 const ModelOptions& options,
                                                 const proto::Catalog& catalog,
                                                 const TracedJob& traced, ImportCache* cache) {
  const nlohmann::json request = TraceRequest(options, catalog, traced);
  std::vector<std::string> files = options.tracing.py_files;
  files.push_back(options.model);
  std::error_code ignored;
  const std::string key =
      TextOf({request, files, OwnEnvironment(), fs::current_path(ignored).string()});
  if (const proto::SavedModel* known = cache != nullptr ? cache->Find(key) : nullptr) return *known;

  const absl::Time start = absl::Now();
  Import job(context, options.model);
  ABSL_RETURN_IF_ERROR(job.MakeFolder());
  ABSL_ASSIGN_OR_RETURN(const fs::path trace, job.Trace(options.tracing, request));
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, job.Convert(trace, &catalog));
  std::ranges::move(job.OpenedFiles(), std::back_inserter(files));
  if (cache != nullptr) cache->Put(key, std::move(files), *saved, start);
  return *std::move(saved);
}

absl::StatusOr<proto::SavedModel> ImportModelFile(
    const ContextOptions& context, const std::string& uri,
    absl::FunctionRef<absl::StatusOr<proto::Catalog>()> find_catalog, ImportCache* cache) {
  const absl::Time start = absl::Now();
  Import job(context, uri);
  std::optional<fs::path> file;
  const auto convert =
      [&](const proto::Catalog* catalog) -> absl::StatusOr<std::optional<proto::SavedModel>> {
    const std::string key = TextOf({uri, catalog != nullptr ? JsonOf(*catalog) : nlohmann::json()});
    // An entry without a graph stands for a file that needs a catalog.
    if (const proto::SavedModel* known = cache != nullptr ? cache->Find(key) : nullptr)
      return known->has_graph() ? std::optional(*known) : std::nullopt;
    if (!file) {
      ABSL_RETURN_IF_ERROR(job.MakeFolder());
      ABSL_ASSIGN_OR_RETURN(file, job.PathOf(uri));
    }
    ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, job.Convert(*file, catalog));
    if (cache != nullptr) cache->Put(key, {uri}, saved.value_or(proto::SavedModel()), start);
    return saved;
  };
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, convert(nullptr));
  if (!saved) {
    ABSL_ASSIGN_OR_RETURN(const proto::Catalog catalog, find_catalog());
    ABSL_ASSIGN_OR_RETURN(saved, convert(&catalog));
  }
  return *std::move(saved);
}

absl::StatusOr<proto::SavedModel> ImportTrace(const ContextOptions& context,
                                              const std::string& file, const std::string& name,
                                              WarmImporter& importer) {
  Import job(context, name, &importer);
  ABSL_RETURN_IF_ERROR(job.MakeFolder());
  const proto::Catalog unused;
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, job.Convert(file, &unused));
  return *std::move(saved);
}

absl::StatusOr<absl::Cord> ExportKeras(const std::string& name, const proto::SavedModel& saved,
                                       bool raw_input) {
  if (saved.keras_config().empty())
    return storage::BadFile(name, "is no Keras model; end --output with .onnx");
  if (const proto::Encoding* encoded = FirstEncoded(saved.schema())) {
    const std::string note = absl::StrCat("takes ", Quoted(encoded->source().name()),
                                          " encoded, as an export to a .json file describes");
    if (raw_input) {
      return storage::BadFile(name, absl::StrCat(note,
                                                 "; only ONNX can have that built in, so "
                                                 "leave --raw-input out"));
    }
    spdlog::warn("the model {}", note);
  }
  const ContextOptions context;
  Import job(context, name);
  ABSL_RETURN_IF_ERROR(job.MakeFolder());
  ABSL_ASSIGN_OR_RETURN(const fs::path file, job.WriteKeras(saved, raw_input));
  return MapFile(file);
}

}  // namespace podring
