#include "driver/clusters/kubernetes_cluster.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <netinet/in.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <utility>

#include "common/exit_codes.h"
#include "common/os/background_queue.h"
#include "common/os/open_files.h"
#include "common/text/counted.h"
#include "driver/clusters/s3_environment.h"
#include "k8s/log_relay.h"
#include "k8s/objects/objects.h"
#include "k8s/own_pod.h"
#include "k8s/owner_job.h"
#include "k8s/pod_group.h"
#include "k8s/pod_watcher.h"
#include "storage/uri.h"

namespace podring {
namespace {

using k8s::Json;
using Fate = Event::Exited::Fate;
using Phase = k8s::PodState::Phase;

// A kubelet looks at its containers each second, and a busy one reports much later.
constexpr absl::Duration kStatusLatency = absl::Seconds(15);
constexpr absl::Duration kLogGrace = absl::Seconds(3);
// How long a pod may wait before the user hears why.
constexpr absl::Duration kQuietWait = absl::Seconds(10);
// Between two looks at all pods, so that a large job's burst of changes takes few of them.
constexpr absl::Duration kRestPerPod = absl::Microseconds(50);
// A socket, and at most a pipe that wakes its reader.
constexpr int kFilesPerLog = 3;

// The objects of the executors, short of their owners.
struct Blueprint {
  Blueprint(const ContextOptions& options, const k8s::Deployment& deployment, Json pod_template,
            k8s::JobName name)
      : group{.name = std::move(name),
              .pod_template = std::move(pod_template),
              .size = {.cores = options.executor_cores},
              .count = options.num_executors,
              .queue = deployment.queue},
        owner_job(
            k8s::OwnerJobObject(group.name, group.pod_template, deployment.driver_lost_timeout)) {
    if (options.executor_memory_bytes) group.size.memory_bytes = *options.executor_memory_bytes;
    k8s::MoveSecretVariables(group.pod_template, group.name.attempt, secrets);
  }

  absl::Status AttachFiles() {
    return AttachCaBundle(group.pod_template, group.name.attempt, secrets);
  }

  Json Secret(const std::string& credentials) const {
    k8s::SecretData data = secrets;
    data[k8s::kCredentialsKey] = credentials;
    return k8s::Secret(group.name, group.name.attempt, data);
  }

  k8s::ExecutorGroup group;
  Json owner_job;
  k8s::SecretData secrets;
};

bool IsFreePort(int port) {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return true;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
  const bool taken =
      bind(probe, reinterpret_cast<const sockaddr*>(&any), sizeof(any)) != 0 && errno == EADDRINUSE;
  close(probe);
  return !taken;
}

// 0 for any free one. A second driver in the same pod has to take that too.
int DefaultDriverPort(const Json& own_pod) {
  const bool selectable = k8s::TextAt(own_pod, {"metadata", "labels", k8s::kRoleLabel}) == "driver";
  return selectable && IsFreePort(k8s::kDriverPort) ? k8s::kDriverPort : 0;
}

Fate FateOf(const k8s::PodState& pod) {
  constexpr int kKilled = 137;
  if (pod.exit_code == kDriverUnreachable || pod.exit_code == kExecutorBadUsage) {
    return Fate::kCannotStart;
  }
  if (absl::IsResourceExhausted(pod.problem)) return Fate::kCrashed;  // Out of memory.
  if (!absl::IsUnavailable(pod.problem)) return Fate::kCannotStart;
  const int code = pod.exit_code.value_or(kKilled);
  const bool taken = code == kKilled || code == kTerminated || code == kDriverLost || code == 0;
  return taken ? Fate::kTakenAway : Fate::kCrashed;
}

bool NamesAServer(std::string_view message) {
  const std::vector<std::string_view> words = absl::StrSplit(message, ' ');
  return std::ranges::any_of(words, storage::IsRemote);
}

class KubernetesCluster final : public Cluster {
 public:
  KubernetesCluster(ContextOptions options, k8s::Deployment deployment, Json pod_template,
                    k8s::JobName name)
      : options_(std::move(options)),
        deployment_(std::move(deployment)),
        template_(std::move(pod_template)),
        name_(std::move(name)) {}

  absl::StatusOr<Endpoint> Prepare() override {
    ABSL_ASSIGN_OR_RETURN(client_, k8s::Client::Create(deployment_.access));
    ABSL_ASSIGN_OR_RETURN(const std::string address, client_->LocalAddress(options_.stop));
    const absl::StatusOr<Json> own_pod =
        k8s::FindOwnPod(*client_, deployment_.driver_pod, address, options_.stop);
    own_pod_ = own_pod.value_or(Json());
    if (k8s::ImageOf(template_).empty()) {
      if (own_pod_.is_null()) return own_pod.ok() ? NoImage() : own_pod.status();
      k8s::InheritImage(own_pod_, template_);
    }

    const int port =
        deployment_.driver_port != 0 ? deployment_.driver_port : DefaultDriverPort(own_pod_);
    // The given host may be a name, a tunnel or a gateway rather than an address of this machine.
    if (!deployment_.driver_host.empty()) {
      return Endpoint{
          .listen_host = "0.0.0.0", .public_host = deployment_.driver_host, .port = port};
    }
    if (address.starts_with("127.") || address == "::1") {
      return absl::InvalidArgumentError(
          absl::StrCat("pods cannot reach the driver at ", address, ", its address on the way to ",
                       client_->server(),
                       "; pass a --driver-host that they can reach, or use --deploy-mode cluster"));
    }
    return Endpoint{.listen_host = address, .public_host = address, .port = port};
  }

  absl::Status Open(const AttachInfo& attach_info, Listener listener) override {
    const int logs = std::min(options_.num_executors, k8s::LogRelay::kMostLogs);
    ABSL_RETURN_IF_ERROR(CheckOpenFileLimit(options_.num_executors + kFilesPerLog * logs));
    listener_ = std::move(listener);
    Blueprint blueprint(options_, deployment_, template_, name_);
    ABSL_RETURN_IF_ERROR(blueprint.AttachFiles());
    blueprint.group.driver_address = attach_info.driver_address;
    blueprint.group.flags = attach_info.flags;
    group_ = blueprint.group;
    if (!group_.queue.empty()) pod_group_.emplace(group_.name, group_.count);
    const auto on_deleted = [this] {
      Abort(absl::UnavailableError("Job " + name_.attempt + " was deleted; run the job again"));
    };
    const auto on_scale = [this](int executors) { listener_({.what = Event::Scale{executors}}); };
    if (!own_pod_.is_null()) {
      DeleteEarlierAttempts();
      blueprint.owner_job = k8s::OwnedBy(own_pod_, blueprint.owner_job);
    }
    ABSL_RETURN_IF_ERROR(
        owner_job_.emplace(*client_, blueprint.owner_job)
            .Create({.on_deleted = on_deleted, .on_scale = on_scale}, options_.stop));
    const absl::StatusOr<Json> secret = client_->Create(
        k8s::kSecrets, k8s::OwnedBy(owner_job_->job(), blueprint.Secret(attach_info.credentials)),
        options_.stop);
    if (!secret.ok()) return k8s::Refused("create Secret " + name_.attempt, secret.status());
    secret_ = *secret;

    watcher_.emplace(*client_, k8s::ExecutorsWith(k8s::kAttemptLabel, name_.attempt));
    logs_.emplace(*client_);
    background_.emplace();
    monitor_ = std::jthread([this](const std::stop_token& stop) { Monitor(stop); });
    return absl::OkStatus();
  }

  void Launch(int executor) override {
    if (!pod_group_) return CreatePodSoon(executor, /*pod_group=*/"");
    const std::scoped_lock lock(pod_group_mutex_);
    pod_group_->Add(executor);
    watcher_->Wake();
  }

  void Remove(int executor) override {
    if (pod_group_) {
      const std::scoped_lock lock(pod_group_mutex_);
      pod_group_->Remove(executor);
    }
    background_->Add([this, pod = name_.executor(executor)](const std::stop_token& stop) {
      const k8s::PodWatcher::States states = watcher_->states();
      if (deployment_.keep_executors && states.contains(pod) && states.at(pod).has_log &&
          !(pod_group_ && states.at(pod).holds_place)) {
        return;
      }
      client_->Delete(k8s::kPods, pod, stop).IgnoreError();  // Or else it goes with its owner.
    });
  }

  void OfferScaling(Bounds bounds) override {
    // Kueue has admitted a group of a fixed size.
    if (!group_.queue.empty()) bounds.most = std::min(bounds.most, group_.count);
    const Json patch = {{"metadata",
                         {{"annotations",
                           {{k8s::kLeastAnnotation, absl::StrCat(bounds.least)},
                            {k8s::kMostAnnotation, absl::StrCat(bounds.most)}}}}}};
    if (std::exchange(offered_, patch) == patch) return;
    background_->Add([=, this](const std::stop_token& stop) {
      client_->MergePatch(k8s::kJobs, name_.attempt, patch, stop).IgnoreError();
    });
  }

  absl::Status ExplainAbsence(int executor) override {
    if (executor >= attempted_) return ExplainWaitForTurn(executor);
    const std::string pod = name_.executor(executor);
    const std::optional<k8s::PodState> state =
        watcher_->Stalled(pod, absl::FromChrono(options_.startup_timeout));
    if (!state) return absl::OkStatus();
    if (state->phase == Phase::kRunning) return k8s::UnreachableDriver(pod, group_.driver_address);
    return k8s::LatePod(pod, *state, k8s::EventsOf(*client_, pod, options_.stop));
  }

  absl::Duration exit_latency() const override { return kStatusLatency; }

  std::string Describe(int executor) const override { return "pod " + name_.executor(executor); }

  std::string NodeOf(int executor) const override {
    return watcher_->NodeOf(name_.executor(executor));
  }

  absl::Status Annotate(int executor, absl::Status fault) const override {
    if (absl::IsAborted(fault)) return fault;  // Training itself went wrong.
    std::string message = absl::StrCat("in ", Describe(executor), ": ", fault.message());
    if (absl::IsNotFound(fault) && !NamesAServer(fault.message())) {
      const std::string mounts = absl::StrJoin(k8s::LastingMounts(template_), ", ");
      absl::StrAppend(&message, mounts.empty()
                                    ? " (the pod has no volume; add one with --volume)"
                                    : absl::StrCat(" (the pod's volumes are at ", mounts, ")"));
    }
    return {fault.code(), message};
  }

  void Stop() override {
    monitor_ = {};
    background_.reset();
    if (watcher_) {
      for (const auto& [pod, state] : watcher_->states()) {
        logs_->Follow(pod, state);
        // It has nothing to show, and would otherwise wait for ever.
        if (deployment_.keep_executors && !state.has_log) {
          k8s::DeleteOnExit(*client_, k8s::kPods, pod);
        }
      }
      logs_->Drain(kLogGrace);
    }
    logs_.reset();
    watcher_.reset();
    owner_job_.reset();
  }

 private:
  // The owner Job owns the pods through its Secret, since a Job cannot be their controller.
  Json WithOwner(Json pod) const {
    if (deployment_.keep_executors) {
      return own_pod_.is_null() ? pod : k8s::ControlledBy(own_pod_, std::move(pod));
    }
    // The UID is unknown if the server's answer was lost, since the Role cannot read Secrets.
    return k8s::TextAt(secret_, {"metadata", "uid"}).empty()
               ? k8s::OwnedBy(owner_job_->job(), std::move(pod))
               : k8s::ControlledBy(secret_, std::move(pod));
  }

  void Abort(absl::Status cause) const { listener_({.what = Event::Abort{std::move(cause)}}); }

  // A driver's pod that was killed stays as part of its Job, and so does all that it owns.
  void DeleteEarlierAttempts() {
    const auto name_of = [](const Json& object) {
      return k8s::TextAt(object, {"metadata", "name"});
    };
    const k8s::Selector owner_jobs = {
        .labels = absl::StrCat(k8s::kJobLabel, "=", name_.id, ",", k8s::kRoleLabel, "=anchor")};
    for (const Json& owner_job :
         client_->List(k8s::kJobs, owner_jobs, options_.stop).value_or(std::vector<Json>())) {
      for (const Json& owner : k8s::At(owner_job, {"metadata", "ownerReferences"})) {
        const absl::StatusOr<Json> pod =
            client_->Get(k8s::kPods, k8s::TextAt(owner, {"name"}), options_.stop);
        if (pod.ok() && k8s::ReadPod(*pod).phase == Phase::kEnded) {
          client_->Delete(k8s::kJobs, name_of(owner_job), options_.stop).IgnoreError();
        }
      }
    }
  }

  absl::Status ExplainWaitForTurn(int executor) {
    if (!pod_group_) return absl::OkStatus();
    const std::scoped_lock lock(pod_group_mutex_);
    const std::optional<std::string> blocker = pod_group_->BlockerOf(executor, watcher_->states());
    if (!blocker) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("Kueue has no place for ", Describe(executor), " until pod ", *blocker,
                     " has ended; if its node is lost, delete that Node"));
  }

  // Creates the pods that Kueue has a place for. Returns the name of their group.
  std::string FillPodGroup(const k8s::PodWatcher::States& states) {
    const std::scoped_lock lock(pod_group_mutex_);
    for (const int executor : pod_group_->Place(states))
      CreatePodSoon(executor, pod_group_->name());
    return pod_group_->name();
  }

  void CreatePodSoon(int executor, const std::string& pod_group) {
    background_->Add(
        [=, this](const std::stop_token& stop) { CreatePod(executor, pod_group, stop); });
  }

  void CreatePod(int executor, const std::string& pod_group, const std::stop_token& stop) {
    const Json pod = WithOwner(k8s::ExecutorPod(group_, executor, pod_group));
    const absl::StatusOr<Json> created = client_->Create(k8s::kPods, pod, stop);
    attempted_ = executor + 1;
    if (!created.ok()) {
      return listener_({.executor = executor,
                        .what = Event::Exited{
                            .cause = k8s::Refused("create " + Describe(executor), created.status()),
                            .fate = Fate::kCannotStart}});
    }
    if (executor == 0 && !group_.queue.empty() && k8s::ReadPod(*created).phase != Phase::kQueued) {
      spdlog::warn("nothing holds the pods for --queue; check that Kueue's pod integration is on");
    }
    if (executor + 1 == group_.count) {
      spdlog::info("job {} has asked for {} in namespace {}", name_.id,
                   Counted(group_.count, "executor pod"), client_->name_space());
    }
  }

  void Monitor(const std::stop_token& stop) {
    std::set<int> reported;
    bool explained = false;
    std::string announced;  // The Workload whose wait the user has heard of.
    while (true) {
      const absl::Status watching = watcher_->AwaitChange(stop);
      if (!watching.ok()) {
        if (!stop.stop_requested()) Abort(watching);
        return;
      }
      const k8s::PodWatcher::States states = watcher_->states();
      const std::string workload = pod_group_ ? FillPodGroup(states) : name_.attempt;
      for (int executor = 0; executor <= attempted_; ++executor) {
        const auto seen = states.find(name_.executor(executor));
        if (seen == states.end() || reported.contains(executor)) continue;
        const auto& [pod, state] = *seen;
        logs_->Follow(pod, state);
        if (state.phase == Phase::kEnded) {
          reported.insert(executor);
          const absl::Status cause = state.exit_code == kDriverUnreachable
                                         ? k8s::UnreachableDriver(pod, group_.driver_address)
                                         : state.problem;
          listener_(
              {.executor = executor, .what = Event::Exited{.cause = cause, .fate = FateOf(state)}});
        } else if (!explained && !state.has_log && !state.problem.ok() &&
                   watcher_->Stalled(pod, kQuietWait)) {
          explained = true;
          spdlog::warn("still waiting: {}", state.problem.message());
        } else if (state.phase == Phase::kQueued && announced != workload) {
          announced = workload;
          spdlog::info(
              "waiting for the queue to admit the job; `kubectl describe workload {}` says why",
              workload);
        }
      }
      absl::SleepFor(kRestPerPod * std::ssize(states));
    }
  }

  ContextOptions options_;
  k8s::Deployment deployment_;
  Json template_;
  k8s::JobName name_;
  std::unique_ptr<k8s::Client> client_;
  Json own_pod_;
  Json secret_;
  k8s::ExecutorGroup group_;
  Listener listener_;
  Json offered_;
  std::atomic<int> attempted_ = 0;  // Pods are asked for in the order of their numbers.
  std::mutex pod_group_mutex_;
  std::optional<k8s::PodGroup> pod_group_;  // With a queue.
  std::optional<k8s::OwnerJob> owner_job_;
  std::optional<k8s::PodWatcher> watcher_;
  std::optional<k8s::LogRelay> logs_;
  std::optional<BackgroundQueue>
      background_;  // The API server may be away, and training must not wait.
  std::jthread monitor_;
};

}  // namespace

absl::Status NoImage() {
  return absl::InvalidArgumentError("--master k8s needs --image; `make image` builds one");
}

std::unique_ptr<Cluster> NewKubernetesCluster(const ContextOptions& options,
                                              const k8s::Deployment& deployment,
                                              const Json& pod_template, k8s::JobName name) {
  return std::make_unique<KubernetesCluster>(options, deployment, pod_template, std::move(name));
}

absl::StatusOr<std::vector<Json>> PreviewExecutors(const ContextOptions& options,
                                                   const k8s::Deployment& deployment,
                                                   const Json& pod_template, k8s::JobName name) {
  if (k8s::ImageOf(pod_template).empty()) return NoImage();
  Blueprint blueprint(options, deployment, pod_template, std::move(name));
  ABSL_RETURN_IF_ERROR(blueprint.AttachFiles());
  blueprint.group.driver_address = absl::StrCat(
      deployment.driver_host.empty() ? "DRIVER_HOST" : deployment.driver_host, ":",
      deployment.driver_port == 0 ? "DRIVER_PORT" : absl::StrCat(deployment.driver_port));
  const Json secret = k8s::OwnedBy(blueprint.owner_job, k8s::Redacted(blueprint.Secret("")));
  std::vector<Json> objects = {blueprint.owner_job, secret};
  for (int executor = 0; executor < options.num_executors; ++executor) {
    const Json pod = k8s::ExecutorPod(blueprint.group, executor, blueprint.group.name.attempt);
    objects.push_back(deployment.keep_executors ? pod : k8s::ControlledBy(secret, pod));
  }
  return objects;
}

}  // namespace podring
