#include "driver/cli/submission/submission.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <utility>

#include "common/range.h"
#include "driver/clusters/job_files.h"
#include "driver/clusters/kubernetes_cluster.h"
#include "driver/clusters/s3_environment.h"
#include "k8s/objects/objects.h"
#include "models/files/output_folder.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring {
namespace {

namespace fs = std::filesystem;
using absl::StrCat;
using k8s::Json;

constexpr const char* kFilesFolder = "/etc/podring/files";
constexpr int64_t kSecretBytes = 900 << 10;  // A Secret holds 1 MiB.

// Finds a way to the driver's pod for each file.
class Courier {
 public:
  // The Secret already has `taken_bytes` of other files.
  Courier(Submission& submission, std::vector<std::string> mounts, int64_t taken_bytes)
      : submission_(submission), mounts_(std::move(mounts)), room_(kSecretBytes - taken_bytes) {}

  // These three return the file's URI in the pod.
  std::string Carry(const std::string& flag, const std::string& uri) {
    if (PodSees(uri, mounts_)) return uri;
    const absl::StatusOr<absl::Cord> contents = storage::ReadLargeFile(uri);
    if (contents.ok()) return CarryContents(*contents);
    submission_.bad_paths.push_back(
        absl::InvalidArgumentError(StrCat(flag, ": ", contents.status().message())));
    return uri;
  }

  std::string CarryContents(const absl::Cord& contents) {
    const std::string name = NextName();
    if (std::ssize(contents) > room_) return CarryLarge(name, contents);
    room_ -= std::ssize(contents);
    small_files_[name] = std::string(contents);
    return StrCat(kFilesFolder, "/", name);
  }

  std::string CarryModel(const absl::Cord& model, const absl::Cord& weights) {
    if (weights.empty()) return CarryContents(model);
    CarryLarge(std::string(kWeightsFile), weights);
    return CarryLarge(NextName(), model);
  }

  const k8s::SecretData& small_files() const { return small_files_; }

 private:
  std::string NextName() { return StrCat("file-", count_++); }

  // All such files land in one folder.
  std::string CarryLarge(const std::string& name, const absl::Cord& contents) {
    if (!k8s::IsUnder(submission_.upload_folder, mounts_))
      return submission_.stream.Add(name, contents);
    return submission_.uploads.emplace(submission_.upload_folder / name, contents)
        .first->first.string();
  }

  Submission& submission_;
  std::vector<std::string> mounts_;
  k8s::SecretData small_files_;
  int count_ = 0;
  int64_t room_;
};

// In its pod, the driver runs in client mode.
std::vector<std::string> LaunchArguments(const LaunchOptions& launch) {
  const ContextOptions& context = launch.context;
  const k8s::Deployment& deployment = launch.deployment;
  std::vector<std::string> arguments = {
      "--master=k8s",
      "--name=" + context.name,
      StrCat("--num-executors=", context.num_executors),
      StrCat("--min-executors=", context.min_executors),
      "--executor-timeout=" + absl::FormatDuration(absl::FromChrono(context.executor_timeout)),
      StrCat("--executor-cores=", context.executor_cores),
      "--startup-timeout=" + absl::FormatDuration(absl::FromChrono(context.startup_timeout)),
      "--driver-lost-timeout=" + absl::FormatDuration(deployment.driver_lost_timeout)};
  if (context.max_executors)
    arguments.push_back(StrCat("--max-executors=", *context.max_executors));
  if (context.executor_memory_bytes) {
    arguments.push_back(
        StrCat("--executor-memory=", CeilDiv(*context.executor_memory_bytes, 1 << 20), "m"));
  }
  if (deployment.driver_port != 0) {
    arguments.push_back(StrCat("--driver-port=", deployment.driver_port));
  }
  if (!deployment.queue.empty()) arguments.push_back("--queue=" + deployment.queue);
  if (deployment.keep_executors) arguments.emplace_back("--keep-executors");
  return arguments;
}

absl::Status CarryFiles(const LaunchOptions& launch, const DriverCommand& driver_command,
                        Courier& courier, std::vector<std::string>& arguments) {
  for (const auto& [flag, contents] : driver_command.payloads) {
    const std::string start = flag + "=";
    std::erase_if(arguments, [&](const std::string& word) { return word.starts_with(start); });
    const absl::Cord payload(contents);
    arguments.push_back(start + (flag == "--model"
                                     ? courier.CarryModel(payload, driver_command.model_weights)
                                     : courier.CarryContents(payload)));
  }
  for (const auto& [flag, uri] : driver_command.inputs) {
    std::ranges::replace(arguments, StrCat(flag, "=", uri),
                         StrCat(flag, "=", courier.Carry(flag, uri)));
  }
  for (const auto& [flag, files] :
       {std::pair("--files", &launch.files), std::pair("--archives", &launch.archives)}) {
    for (const std::string& argument : *files) {
      ABSL_ASSIGN_OR_RETURN(const FileArgument file, ParseFileArgument(argument));
      arguments.push_back(StrCat(flag, "=", courier.Carry(flag, file.path), "#", file.name));
    }
  }
  return absl::OkStatus();
}

// The driver alone writes TensorBoard's events. An executor can write the rest for it.
std::vector<absl::Status> VanishingPaths(const DriverCommand& driver_command,
                                         const Launcher& launcher,
                                         std::span<const std::string> driver_mounts) {
  std::vector<absl::Status> faults;
  const auto check = [&](std::string_view flag, const std::string& uri, bool driver_only) {
    if (uri.empty() || PodSees(uri, driver_mounts)) return;
    if (!driver_only && launcher.ExecutorsSee(uri)) return;
    faults.push_back(absl::InvalidArgumentError(StrCat(
        flag, " ", uri, " is on no volume, so it would vanish with the driver's pod; put it under ",
        "a --volume", driver_only ? "" : " or on s3:// or nfs://",
        ", or use --deploy-mode client")));
  };
  check("--output", driver_command.output, /*driver_only=*/false);
  check("--checkpoint-dir", driver_command.checkpoints, /*driver_only=*/false);
  check("--tensorboard", driver_command.tensorboard, /*driver_only=*/true);
  return faults;
}

}  // namespace

absl::StatusOr<Submission> PlanSubmission(const Launcher& launcher,
                                          const DriverCommand& driver_command) {
  const LaunchOptions& launch = launcher.options();
  Json driver = launcher.driver_template();
  Json executor = launcher.executor_template();
  if (k8s::ImageOf(driver).empty()) return NoImage();

  Submission submission = {.name = launcher.job_name()};
  const storage::Location upload(launch.deployment.upload_path);
  submission.upload_folder =
      fs::path(upload.local() ? upload.path : "") / ("podring-upload-" + submission.name.id);
  const std::vector<std::string> mounts = k8s::LastingMounts(driver);
  submission.bad_paths = VanishingPaths(driver_command, launcher, mounts);

  const std::string secret = submission.name.driver();
  k8s::SecretData data;
  ABSL_RETURN_IF_ERROR(AttachCaBundle(driver, secret, data));
  ABSL_RETURN_IF_ERROR(AttachCaBundle(executor, secret, data));
  int64_t taken_bytes = 0;
  for (const auto& [key, contents] : data) taken_bytes += std::ssize(contents);

  std::vector<std::string> arguments = driver_command.arguments;
  Courier courier(submission, mounts, taken_bytes);
  ABSL_RETURN_IF_ERROR(CarryFiles(launch, driver_command, courier, arguments));
  std::ranges::move(LaunchArguments(launch), std::back_inserter(arguments));
  if (!std::ranges::all_of(arguments, utf8_range::IsStructurallyValid) ||
      !std::ranges::all_of(driver_command.operands, utf8_range::IsStructurallyValid)) {
    return absl::InvalidArgumentError(
        "an argument is not valid UTF-8, which a pod's must be; use other names");
  }

  // Training keeps its state in the output, unless it has a folder for checkpoints.
  const bool keeps_state = !driver_command.output.empty() || !driver_command.checkpoints.empty();
  const bool restartable = driver_command.arguments.front() == "train" && keeps_state;
  if (!submission.stream.bytes.empty()) {
    // An output's temporary folders count for nothing, and go when a job next succeeds there.
    if (restartable && PodSees(driver_command.output, mounts)) {
      submission.stream.spare_folder =
          storage::Join(driver_command.output, storage::TemporaryName());
    }
    arguments.push_back("--streamed-files=" + submission.stream.Seal());
    k8s::OpenStandardInput(driver);
  }

  data.insert(courier.small_files().begin(), courier.small_files().end());
  if (!courier.small_files().empty()) k8s::MountSecret(driver, secret, kFilesFolder);
  k8s::MoveSecretVariables(driver, secret, data);
  k8s::MoveSecretVariables(executor, secret, data);
  if (!data.empty()) submission.secret = k8s::Secret(submission.name, secret, data);

  arguments.push_back("--pod-template=" + executor.dump());
  if (!driver_command.operands.empty()) arguments.emplace_back("--");
  std::ranges::copy(driver_command.operands, std::back_inserter(arguments));
  const int port = launch.deployment.driver_port;
  k8s::DeclarePort(driver, "driver", port != 0 ? port : k8s::kDriverPort);
  submission.job = k8s::DriverJob(submission.name, driver, {}, arguments);
  if (restartable) k8s::MakeRestartable(submission.job);
  return submission;
}

}  // namespace podring
