#include "driver/cli/submission/script.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "driver/cli/submission/inherited_launch.h"
#include "driver/cli/submission/script_bundle.h"
#include "driver/clusters/job_files.h"
#include "driver/spark/application.h"
#include "driver/spark/configuration.h"
#include "k8s/objects/objects.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxScriptBytes = 16 << 20;

absl::Status CheckScript(const std::string& uri) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, storage::ReadFile(uri, kMaxScriptBytes));
  return spark::CheckImports(uri, text);
}

absl::StatusOr<DriverCommand> PackScript(const Launcher& launcher, const ScriptCommand& script) {
  ScriptBundle bundle(k8s::LastingMounts(launcher.driver_template()));
  // What stays where it is gets checked in the pod.
  if (bundle.Takes(script.file)) {
    ABSL_RETURN_IF_ERROR(CheckScript(script.file));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string file, bundle.Add(script.file));
  DriverCommand driver_command = {.arguments = {kScriptCommand}, .operands = script.arguments};
  driver_command.operands.insert(driver_command.operands.begin(), file);
  for (const std::string& uri : script.py_files) {
    ABSL_ASSIGN_OR_RETURN(const std::string in_pod, bundle.Add(uri));
    driver_command.arguments.push_back("--py-files=" + in_pod);
  }
  const std::string& upload_path = launcher.options().deployment.upload_path;
  if (!upload_path.empty()) driver_command.arguments.push_back("--upload-path=" + upload_path);
  driver_command.payloads["--script-files"] = bundle.Serialize();
  return driver_command;
}

absl::StatusOr<fs::path> PathHere(const std::string& uri) {
  if (storage::IsRemote(uri)) {
    return storage::BadFile(uri, "is not on this machine; copy it here, or use cluster mode");
  }
  ABSL_RETURN_IF_ERROR(storage::Stat(uri).status());
  return fs::absolute(storage::Location(uri).path).lexically_normal();
}

// A module or a package is found through the folder that holds it.
absl::StatusOr<std::vector<std::string>> ImportPath(std::span<const std::string> py_files) {
  std::vector<std::string> entries;
  for (const std::string& uri : py_files) {
    ABSL_ASSIGN_OR_RETURN(const fs::path path, PathHere(uri));
    std::error_code absent;
    const bool importable = path.extension() == ".py" || fs::exists(path / "__init__.py", absent);
    entries.push_back(importable ? path.parent_path() : path);
  }
  return entries;
}

absl::Status BecomePython(const Launcher& launcher, const ScriptCommand& script) {
  const bool in_pod = !script.bundle.empty();
  if (in_pod) {
    ABSL_RETURN_IF_ERROR(UnpackScriptBundle(script.bundle));
    const LaunchOptions& launch = launcher.options();
    ABSL_ASSIGN_OR_RETURN(const proto::PlaceFiles files,
                          ReadJobFiles(launch.files, launch.archives));
    ABSL_RETURN_IF_ERROR(PlaceHere(files));
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path file, PathHere(script.file));
  ABSL_RETURN_IF_ERROR(CheckScript(script.file));
  ABSL_ASSIGN_OR_RETURN(std::vector<std::string> path, ImportPath(script.py_files));
  ExportLaunch(launcher, path, in_pod);
  if (const auto own = spark::Variable("PYTHONPATH")) path.push_back(*own);
  if (!path.empty()) setenv("PYTHONPATH", absl::StrJoin(path, ":").c_str(), /*replace=*/1);
  setenv("PODRING_BIN_DIR", fs::read_symlink("/proc/self/exe").parent_path().c_str(),
         /*replace=*/1);

  const std::string python = spark::Variable("PODRING_PYTHON").value_or("python3");
  std::vector<std::string> words = {python, file};
  words.insert(words.end(), script.arguments.begin(), script.arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  // This process blocks the interrupts, and Python would inherit that.
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  execvp(python.c_str(), argv.data());
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot run ", python, ": ", std::strerror(errno), "; set PODRING_PYTHON, or in a pod give ",
      "the driver the image that `make image` tags -python"));
}

}  // namespace

absl::StatusOr<DriverCommand> DriverCommandOfScript(const Launcher& launcher,
                                                    const ScriptCommand& script) {
  // They would otherwise take the driver's.
  if (launcher.on_kubernetes() && k8s::ImageOf(launcher.executor_template()).empty()) {
    return absl::InvalidArgumentError(
        "a script's executors need podring's image; give it as container_image or "
        "spark.kubernetes.container.image");
  }
  if (launcher.options().deploy_mode == LaunchOptions::DeployMode::kClient) return DriverCommand{};
  return PackScript(launcher, script);
}

ExitCode RunScript(const Launcher& launcher, const ScriptCommand& script) {
  return RefuseOrFail(BecomePython(launcher, script));
}

}  // namespace podring
