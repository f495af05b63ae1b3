#include "driver/clusters/launcher.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "common/os/limits.h"
#include "driver/clusters/cluster_spec.h"
#include "driver/clusters/job_files.h"
#include "driver/clusters/kubernetes_cluster.h"
#include "driver/clusters/local_cluster.h"
#include "driver/clusters/s3_environment.h"
#include "k8s/objects/objects.h"
#include "k8s/objects/pod_template.h"
#include "storage/location.h"
#include "storage/uri.h"

namespace podring {
namespace {

void Adopt(const ContextOptions::Kubernetes& given, k8s::Deployment& deployment) {
  const auto adopt = [](const std::string& value, std::string& target) {
    if (!value.empty()) target = value;
  };
  adopt(given.image, deployment.executor.image);
  adopt(given.name_space, deployment.access.name_space);
  adopt(given.pod_template, deployment.executor.pod_template);
  adopt(given.driver_host, deployment.driver_host);
}

bool AnyOnS3(std::span<const std::string> uris) {
  return std::ranges::any_of(uris,
                             [](std::string_view uri) { return storage::Location(uri).s3(); });
}

}  // namespace

absl::StatusOr<Launcher> Launcher::Create(LaunchOptions options) {
  Launcher launcher;
  ABSL_ASSIGN_OR_RETURN(launcher.spec_, MakeClusterSpec(options.context));
  const bool uses_s3 = options.uses_s3 || AnyOnS3(options.files) || AnyOnS3(options.archives);
  if (options.context.master != "local") {
    k8s::Deployment& deployment = options.deployment;
    Adopt(options.context.kubernetes, deployment);
    ABSL_ASSIGN_OR_RETURN(deployment.access, AccessFor(options.context.master, deployment.access));
    ABSL_ASSIGN_OR_RETURN(launcher.executor_template_, k8s::PodTemplate(deployment.executor));
    launcher.mounts_ = k8s::LastingMounts(launcher.executor_template_);
    std::vector<k8s::Json*> templates = {&launcher.executor_template_};
    if (options.deploy_mode == LaunchOptions::DeployMode::kCluster) {
      ABSL_ASSIGN_OR_RETURN(launcher.driver_template_, k8s::PodTemplate(deployment.driver));
      templates.push_back(&launcher.driver_template_);
    } else if (!options.dry_run) {
      launcher.own_job_ = k8s::FindOwnJob(deployment, options.context.stop);
    }
    if (uses_s3) {
      ABSL_RETURN_IF_ERROR(PassS3Settings(templates));
    }
  }
  if (uses_s3) {
    ABSL_RETURN_IF_ERROR(CheckSessionToken(launcher.executor_template_));
  }
  if (launcher.own_job_) options.job_id = launcher.own_job_->id;
  launcher.id_in_use_ = !options.job_id.empty();
  if (options.job_id.empty()) options.job_id = k8s::JobName::New(options.context.name).id;
  launcher.options_ = std::move(options);
  return launcher;
}

int64_t Launcher::executor_memory_bytes() const {
  const ContextOptions& context = options_.context;
  const std::optional<int64_t> given = context.executor_memory_bytes;
  if (!on_kubernetes()) return given.value_or(ProcessLimits().memory_bytes / context.num_executors);
  const std::optional<int64_t> limit = k8s::MemoryLimit(
      executor_template_, {.memory_bytes = given.value_or(k8s::PodSize().memory_bytes)});
  return limit ? std::min(*limit, given.value_or(*limit)) : given.value_or(0);
}

bool Launcher::ExecutorsSee(const std::string& uri) const {
  return on_kubernetes() && PodSees(uri, mounts_);
}

absl::StatusOr<std::unique_ptr<Coordinator>> Launcher::Start(std::stop_token stop) const {
  ContextOptions context = options_.context;
  context.stop = std::move(stop);
  const absl::Duration timeout = absl::FromChrono(context.startup_timeout);
  if (!on_kubernetes()) {
    return Coordinator::Start(
        NewLocalCluster(context.executor_program, context.name, spec_.num_executors(), job_id()),
        spec_, timeout, context.stop);
  }
  ABSL_ASSIGN_OR_RETURN(proto::PlaceFiles files, ReadJobFiles(options_.files, options_.archives));
  // A sandbox may hide a pod's cgroup from it.
  proto::ClusterSpec spec = spec_;
  spec.set_executor_memory_bytes(executor_memory_bytes());
  const k8s::JobName name = std::exchange(id_in_use_, true) ? job_name().NewAttempt() : job_name();
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Coordinator> coordinator,
                        Coordinator::Start(NewKubernetesCluster(context, options_.deployment,
                                                                executor_template_, name),
                                           spec, timeout, context.stop));
  if (!files.files().empty()) {
    ABSL_RETURN_IF_ERROR(coordinator->PlaceFiles(std::move(files)));
  }
  return coordinator;
}

bool PodSees(std::string_view uri, std::span<const std::string> mounts) {
  const storage::Location location(uri);
  return location.local() ? k8s::IsUnder(std::string(location.path), mounts)
                          : storage::IsRemote(uri);
}

absl::StatusOr<k8s::Access> AccessFor(const std::string& master, k8s::Access access) {
  std::string_view server = master;
  if (master == "k8s") return access;
  if (!absl::ConsumePrefix(&server, "k8s://") || server.empty() || absl::StrContains(server, '@')) {
    return absl::InvalidArgumentError(
        "--master must be k8s or k8s://https://HOST:PORT here, without a password");
  }
  access.server = absl::StrCat(absl::StrContains(server, "://") ? "" : "https://", server);
  return access;
}

}  // namespace podring
