#include "driver/launcher.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <utility>

#include "data/files.h"
#include "driver/job_files.h"
#include "driver/job_spec.h"
#include "driver/kubernetes_cluster.h"
#include "driver/local_cluster.h"
#include "k8s/objects.h"
#include "k8s/pod_template.h"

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

}  // namespace

absl::StatusOr<Launcher> Launcher::Create(LaunchOptions options) {
  Launcher launcher;
  ABSL_ASSIGN_OR_RETURN(launcher.spec_, MakeClusterSpec(options.context));
  if (options.context.master != "local") {
    k8s::Deployment& deployment = options.deployment;
    Adopt(options.context.kubernetes, deployment);
    ABSL_ASSIGN_OR_RETURN(deployment.access, AccessFor(options.context.master, deployment.access));
    ABSL_ASSIGN_OR_RETURN(launcher.executor_template_, k8s::PodTemplate(deployment.executor));
    launcher.mounts_ = k8s::LastingMounts(launcher.executor_template_);
  }
  launcher.options_ = std::move(options);
  return launcher;
}

bool Launcher::ExecutorsSee(const std::string& uri) const {
  const absl::StatusOr<std::filesystem::path> path = LocalPath(uri);
  return path.ok() && k8s::IsUnder(*path, mounts_);
}

absl::StatusOr<std::unique_ptr<Coordinator>> Launcher::Start() const {
  const ContextOptions& context = options_.context;
  const absl::Duration timeout = absl::FromChrono(context.startup_timeout);
  if (!on_kubernetes()) {
    return Coordinator::Start(NewLocalCluster(context.executor_program), spec_, timeout,
                              context.stop);
  }
  ABSL_ASSIGN_OR_RETURN(proto::PlaceFiles files, ReadJobFiles(options_.files, options_.archives));
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Coordinator> coordinator,
      Coordinator::Start(NewKubernetesCluster(context, options_.deployment, executor_template_),
                         spec_, timeout, context.stop));
  if (!files.files().empty()) {
    ABSL_RETURN_IF_ERROR(coordinator->PlaceFiles(std::move(files)));
  }
  return coordinator;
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
