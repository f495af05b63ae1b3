#include "driver/cli/commands/doctor.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <vector>

#include "k8s/permissions.h"

namespace podring {
namespace {

absl::Status CheckAccess(const LaunchOptions& launch) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<k8s::Client> client,
                        k8s::Client::Create(launch.deployment.access));
  ABSL_RETURN_IF_ERROR(client->LocalAddress(launch.context.stop).status());
  ABSL_RETURN_IF_ERROR(k8s::CheckPermissions(*client, launch.context.stop));
  spdlog::info("ok: permissions in namespace {} of {}", client->name_space(), client->server());
  return absl::OkStatus();
}

absl::Status CheckMount(const std::vector<proto::Probed>& probes, int index) {
  for (int rank = 0; rank < std::ssize(probes); ++rank) {
    const proto::Probed::Folder& folder = probes[rank].folders(index);
    if (folder.list_error().empty()) continue;
    return absl::PermissionDeniedError(
        absl::StrFormat("executor %d cannot read the volume at %s as user %d (%s); open it to that "
                        "user, or set runAsUser in a --pod-template",
                        rank, folder.path(), probes[rank].uid(), folder.list_error()));
  }
  const proto::Probed::Folder& folder = probes.front().folders(index);
  if (folder.write_error().empty()) {
    spdlog::info("ok: the volume at {} can be read and written", folder.path());
  } else {
    spdlog::warn(
        "the volume at {} can be read, but cannot hold an --output ({}); for that, open it to user "
        "{} or set fsGroup in a --pod-template",
        folder.path(), folder.write_error(), probes.front().uid());
  }
  return absl::OkStatus();
}

absl::Status Examine(const Launcher& launcher) {
  if (launcher.on_kubernetes()) {
    ABSL_RETURN_IF_ERROR(CheckAccess(launcher.options()));
  }
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Coordinator> coordinator, launcher.Start());
  spdlog::info("ok: the executors started{}", launcher.on_kubernetes() ? " from the image" : "");
  ABSL_ASSIGN_OR_RETURN(const std::vector<proto::Probed> probes,
                        coordinator->Probe(launcher.mounts()));
  spdlog::info("ok: they formed a group of {}", probes.size());
  for (int index = 0; index < std::ssize(launcher.mounts()); ++index) {
    ABSL_RETURN_IF_ERROR(CheckMount(probes, index));
  }
  if (probes.size() == 1) {
    spdlog::warn("one executor has no all-reduce to try; pass --num-executors 2");
  } else {
    spdlog::info(
        "ok: all-reduce gives the right sums, in {:.0f} us for one number and at {:.0f} MB/s for 4 "
        "MiB",
        probes.front().latency_seconds() * 1e6, probes.front().bytes_per_second() / 1e6);
  }
  return absl::OkStatus();
}

}  // namespace

ExitCode Doctor(const Launcher& launcher) {
  const absl::Status health = Examine(launcher);
  return health.ok() ? kSucceeded : RefuseOrFail(health);
}

}  // namespace podring
