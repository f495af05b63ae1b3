#include "driver/cli/job.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "common/logging.h"
#include "driver/cli/submission/cluster_mode.h"
#include "driver/cli/submission/inherited_launch.h"
#include "driver/cli/submission/model_command.h"
#include "driver/cli/submission/streamed_files.h"
#include "driver/cli/submission/submission.h"
#include "driver/clusters/job_files.h"
#include "driver/clusters/kubernetes_cluster.h"
#include "driver/clusters/launcher.h"
#include "k8s/api/client.h"
#include "k8s/api/yaml.h"
#include "k8s/objects/objects.h"
#include "storage/location.h"

namespace podring {
namespace {

using k8s::Json;

bool InClusterMode(const LaunchOptions& launch) {
  return launch.deploy_mode == LaunchOptions::DeployMode::kCluster;
}

// What the work needs of a driver's pod, and what can be checked of it before there is one.
absl::StatusOr<DriverCommand> DriverCommandOf(const Launcher& launcher, const JobCommand& command) {
  if (const auto* script = std::get_if<ScriptCommand>(&command.work)) {
    return DriverCommandOfScript(launcher, *script);
  }
  DriverCommand driver_command = {.arguments = command.arguments};
  if (const auto* train = std::get_if<TrainCommand>(&command.work)) {
    ABSL_RETURN_IF_ERROR(AddTraining(launcher, SavingByDefault(*train), driver_command));
    driver_command.output = train->save.output;
    driver_command.checkpoints = train->fit.checkpoints.dir;
    driver_command.tensorboard = train->watch.tensorboard;
  } else if (const auto* explain = std::get_if<ExplainCommand>(&command.work)) {
    ABSL_RETURN_IF_ERROR(AddTraining(launcher, SavingByDefault(explain->job), driver_command));
  } else if (const auto* apply = std::get_if<ApplyCommand>(&command.work)) {
    ABSL_RETURN_IF_ERROR(AddApplying(launcher, *apply, driver_command));
    driver_command.output = apply->output;
  } else if (const auto* prepare = std::get_if<PrepareCommand>(&command.work)) {
    ABSL_RETURN_IF_ERROR(CheckPrepare(launcher, *prepare));
    driver_command.output = prepare->output;
  } else if (const auto* suite = std::get_if<BenchCommand>(&command.work)) {
    ABSL_RETURN_IF_ERROR(CheckBench(launcher, *suite));
    driver_command.output = suite->save.output;
  }
  if (command.launch.overwrite && !driver_command.output.empty()) {
    std::erase(driver_command.arguments, "--overwrite");
    driver_command.arguments.emplace_back("--overwrite");
  }
  return driver_command;
}

// Arguments are spelt --NAME=VALUE, and a value may be a list.
bool NamesS3(std::string_view argument) {
  const std::vector<std::string_view> items =
      absl::StrSplit(argument.substr(argument.find('=') + 1), ',');
  return std::ranges::any_of(items, [](auto item) { return storage::Location(item).s3(); });
}

absl::StatusOr<std::vector<Json>> Preview(const Launcher& launcher,
                                          const DriverCommand& driver_command) {
  const LaunchOptions& launch = launcher.options();
  if (!InClusterMode(launch)) {
    const absl::Status readable = CheckLocalJobFiles(launch.files, launch.archives);
    if (!readable.ok()) spdlog::warn("{}", readable.message());
    return PreviewExecutors(launch.context, launch.deployment, launcher.executor_template(),
                            launcher.job_name());
  }
  ABSL_ASSIGN_OR_RETURN(const Submission submission, PlanSubmission(launcher, driver_command));
  for (const absl::Status& fault : submission.bad_paths) spdlog::warn("{}", fault.message());
  if (!submission.stream.bytes.empty()) {
    spdlog::warn("this Job cannot be applied as it is, since podring has to stream files to it");
  }
  std::vector<Json> objects(1, submission.job);
  if (!submission.secret.is_null()) {
    objects.push_back(k8s::OwnedBy(submission.job, k8s::Redacted(submission.secret)));
  }
  return objects;
}

ExitCode DryRun(const Launcher& launcher, const DriverCommand& driver_command) {
  absl::StatusOr<std::vector<Json>> objects = Preview(launcher, driver_command);
  if (!objects.ok()) return RefuseOrFail(objects.status());
  const std::string name_space = k8s::ConfiguredNamespace(launcher.options().deployment.access);
  for (Json& object : *objects) {
    object["metadata"]["namespace"] = name_space;
    std::printf("---\n%s", k8s::ToYaml(object).c_str());
  }
  return kSucceeded;
}

int RunWith(const Launcher& launcher, JobCommand command) {
  if (const LaunchOptions& launch = command.launch; !launch.streamed_files.empty()) {
    const absl::Status received =
        ReceiveFiles(launch.streamed_files, absl::FromChrono(launch.context.startup_timeout),
                     launch.context.stop);
    if (!received.ok()) return Fail(received);
  }
  if (!command.launch.dry_run && !InClusterMode(command.launch)) {
    if (auto* train = std::get_if<TrainCommand>(&command.work)) {
      return Train(launcher, std::move(*train));
    }
    if (const auto* apply = std::get_if<ApplyCommand>(&command.work)) {
      return Apply(launcher, *apply);
    }
    if (const auto* explain = std::get_if<ExplainCommand>(&command.work)) {
      return Explain(launcher, *explain);
    }
    if (const auto* suite = std::get_if<BenchCommand>(&command.work)) {
      return Bench(launcher, *suite);
    }
  }
  const absl::StatusOr<DriverCommand> driver_command = DriverCommandOf(launcher, command);
  if (!driver_command.ok()) return RefuseOrFail(driver_command.status());

  if (command.launch.dry_run) return DryRun(launcher, *driver_command);
  if (InClusterMode(command.launch)) return RunInCluster(launcher, *driver_command);
  if (const auto* prepare = std::get_if<PrepareCommand>(&command.work)) {
    return Prepare(launcher, *prepare);
  }
  if (const auto* script = std::get_if<ScriptCommand>(&command.work)) {
    return RunScript(launcher, *script);
  }
  return Doctor(launcher);
}

}  // namespace

int RunJob(JobCommand command) {
  command.launch.uses_s3 = std::ranges::any_of(command.arguments, NamesS3);
  const absl::StatusOr<Launcher> launcher = Launcher::Create(command.launch);
  if (!launcher.ok()) return RefuseOrFail(launcher.status());
  SetLoggedJob(launcher->job_id());
  const int code = RunWith(*launcher, std::move(command));

  const LaunchOptions& launch = launcher->options();
  // A driver that was told to stop may yet be replaced.
  if (launch.context.stop.stop_requested()) return code;
  if (!launch.streamed_files.empty()) RemoveSpareFiles(launch.streamed_files);
  if (const auto& job = launcher->own_job(); job && code != kSucceeded && !RunsUnderScript()) {
    k8s::RecordFailure(launch.deployment.access, *job, code, LastFailure());
  }
  return code;
}

}  // namespace podring
