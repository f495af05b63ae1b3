#include "driver/job/importer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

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
#include "driver/clusters/local_cluster.h"
#include "driver/job/loss_spec.h"
#include "models/files/output_folder.h"
#include "models/files/saved_model.h"
#include "models/files/trained_model.h"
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
#include "models/graph/model.h"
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

// One import, with a private folder that ends with it.
class Import {
 public:
  Import(const ContextOptions& context, const std::string& model)
      : context_(context), model_(model) {}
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
  absl::StatusOr<fs::path> Trace(const ModelOptions& options, const proto::Catalog& catalog,
                                 const TracedJob& traced) const {
    ABSL_ASSIGN_OR_RETURN(const fs::path file, PathOf(model_));
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> path, ImportPath(options.tracing));
    const LossOptions& loss = options.loss;
    fs::path trace = folder_ / "trace";
    const fs::path fault = folder_ / "fault.txt";
    const nlohmann::json request = {
        {"model", file.string()},
        {"py_files", path},
        {"config", options.tracing.config},
        {"seed", options.seed},
        {"catalog", nlohmann::json::parse(CatalogJson(catalog))},
        {"with_loss", !loss.kind || loss.kind == LossOptions::Kind::kModel},
        {"target", loss.target ? proto::LossSpec::Target_Name(TargetSpec(*loss.target)) : ""},
        {"mask_loss", MaskLossJson(loss)},
        {"epochs", traced.epochs},
        {"steps", traced.steps},
        {"executor_bytes", traced.executor_bytes},
        {"most_weights", kMaxStateFloats},
        {"output", trace.string()},
        {"fault", fault.string()}};
    ABSL_ASSIGN_OR_RETURN(const std::string tracer, WriteTracer());
    const std::string request_file = folder_ / "request.json";
    ABSL_RETURN_IF_ERROR(storage::WriteFile(
        request_file, request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)));

    const char* chosen = std::getenv("PODRING_PYTHON");
    const std::string python = chosen == nullptr || *chosen == '\0' ? "python3" : chosen;
    constexpr std::string_view kFix = "; set PODRING_PYTHON to a Python that has torch";
    const absl::StatusOr<pid_t> pid = Spawn({python, "-B", tracer, request_file}, {.log = log()});
    if (!pid.ok()) return Refuse(absl::StrCat(pid.status().message(), kFix));
    ABSL_ASSIGN_OR_RETURN(const Exit ending, Finish(*pid, context_.stop));
    if (const std::string cause = TailOf(fault); !cause.empty()) return Refuse(cause);
    if (ending.status != 0 || !storage::Stat(trace.string()).ok()) {
      return Refuse(absl::StrCat("was not traced, as ", python, " ", Described(ending),
                                 ending.status ? kFix : "; try to run it by itself"));
    }
    std::fputs(TailOf(log()).c_str(), stderr);  // What the user's code printed.
    return trace;
  }

  // Nothing if it needs a catalog.
  absl::StatusOr<std::optional<proto::SavedModel>> Convert(
      const fs::path& file, const proto::Catalog* catalog = nullptr) const {
    const std::string program = ExecutorProgram(context_.executor_program);
    const std::string output = folder_ / "imported.podring";
    std::vector<std::string> arguments = {program, "import", file, "--output", output};
    if (catalog != nullptr) {
      arguments.insert(arguments.end(), {"--catalog", folder_ / "catalog"});
      ABSL_RETURN_IF_ERROR(storage::WriteFile(arguments.back(), catalog->SerializeAsString()));
    }
    const absl::StatusOr<pid_t> pid = Spawn(arguments, {.log = log()});
    if (!pid.ok()) return NoExecutorProgram(pid.status());
    ABSL_ASSIGN_OR_RETURN(const Exit ending, Finish(*pid, context_.stop));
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

  // Returns the script that runs the tracer.
  absl::StatusOr<std::string> WriteTracer() const {
    for (const auto& [name, text] : kTracerModules) {
      ABSL_RETURN_IF_ERROR(storage::WriteFile((folder_ / kTracerPackage / name).string(), text));
    }
    // Under -I or PYTHONSAFEPATH, Python does not look beside its script. Collecting garbage
    // would only slow the loading of torch.
    constexpr std::string_view kFindPackage =
        "import gc, os, sys\ngc.disable()\nsys.path.insert(0, os.path.dirname(__file__))\n";
    std::string script = folder_ / "podring_tracer.py";
    ABSL_RETURN_IF_ERROR(storage::WriteFile(
        script,
        absl::StrCat(kFindPackage, "from ", kTracerPackage, ".model_file import main\nmain()\n")));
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
  fs::path folder_;
};

}  // namespace

absl::StatusOr<proto::SavedModel> TraceModelFile(const ContextOptions& context,
                                                 const ModelOptions& options,
                                                 const proto::Catalog& catalog,
                                                 const TracedJob& traced) {
  Import job(context, options.model);
  ABSL_RETURN_IF_ERROR(job.MakeFolder());
  ABSL_ASSIGN_OR_RETURN(const fs::path trace, job.Trace(options, catalog, traced));
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, job.Convert(trace, &catalog));
  return *std::move(saved);
}

absl::StatusOr<proto::SavedModel> ImportModelFile(
    const ContextOptions& context, const std::string& uri,
    absl::FunctionRef<absl::StatusOr<proto::Catalog>()> find_catalog) {
  Import job(context, uri);
  ABSL_RETURN_IF_ERROR(job.MakeFolder());
  ABSL_ASSIGN_OR_RETURN(const fs::path file, job.PathOf(uri));
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::SavedModel> saved, job.Convert(file));
  if (!saved) {
    ABSL_ASSIGN_OR_RETURN(const proto::Catalog catalog, find_catalog());
    ABSL_ASSIGN_OR_RETURN(saved, job.Convert(file, &catalog));
  }
  return *std::move(saved);
}

std::string CatalogJson(const proto::Catalog& catalog) {
  std::string text;
  const absl::Status written =
      google::protobuf::json::MessageToJsonString(catalog, &text,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true});
  return written.ok() ? text : "{}";
}

}  // namespace podring
