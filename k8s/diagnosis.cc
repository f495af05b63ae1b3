#include "k8s/diagnosis.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <csignal>
#include <initializer_list>
#include <utility>
#include <vector>

#include "common/text/lines.h"
#include "k8s/objects/names.h"
#include "k8s/objects/objects.h"

namespace podring::k8s {
namespace {

using absl::StatusCode;
using absl::StrCat;
using absl::StrContains;
using Phase = PodState::Phase;

// A claim may be a moment behind its pod. So may a Secret, and a kubelet looks again after 10 s.
constexpr absl::Duration kClaimPatience = absl::Seconds(5);
constexpr absl::Duration kSecretPatience = absl::Seconds(15);

// Kueue's label and finalizer.
constexpr const char* kManagedByKueue = "kueue.x-k8s.io/managed";

// Such a pod will never run, though a finalizer may keep it for long.
bool IsDeletedUnscheduled(const Json& pod) {
  return At(pod, {"metadata"}).contains("deletionTimestamp") &&
         TextAt(pod, {"spec", "nodeName"}).empty();
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return absl::StrContainsIgnoreCase(text, phrase); });
}

absl::Status Problem(StatusCode code, std::string_view pod, std::string_view what,
                     std::string_view detail, std::string_view fix) {
  detail = absl::StripAsciiWhitespace(detail);
  return {code, StrCat("pod ", pod, " ", what, detail.empty() ? "" : StrCat(" (", detail, ")"),
                       "; ", fix)};
}

const Json& Find(const Json& list, const char* key, std::string_view value) {
  static const Json none;
  const auto match =
      std::ranges::find_if(list, [&](const Json& item) { return TextAt(item, {key}) == value; });
  return match == list.end() ? none : *match;
}

// Without a message of its own, a container's is the end of its log. A script's executors write
// there after the script has failed.
std::string LastWords(std::string_view message) {
  constexpr size_t kLogTailBytes = 2048;
  std::vector<std::string_view> lines = absl::StrSplit(message, '\n', absl::SkipWhitespace());
  if (message.size() >= kLogTailBytes && lines.size() > 1)
    lines.erase(lines.begin());  // It is cut.
  std::erase_if(lines, [](std::string_view line) {
    return ContainsAny(line, {" info    ", R"("level":"info")"});
  });
  return lines.empty() ? "" : std::string(absl::StripAsciiWhitespace(lines.back()));
}

class Reader {
 public:
  explicit Reader(const Json& pod)
      : pod_(pod),
        name_(TextAt(pod, {"metadata", "name"})),
        role_(TextAt(pod, {"metadata", "labels", kRoleLabel}) == "executor" ? "executor"
                                                                            : "driver"),
        state_{.container = TextAt(MainContainer(pod), {"name"})} {}

  PodState Read() && {
    const Json& own =
        At(Find(At(pod_, {"status", "containerStatuses"}), "name", state_.container), {"state"});
    state_.has_log = own.contains("running") || own.contains("terminated");
    state_.terminating = At(pod_, {"metadata"}).contains("deletionTimestamp");
    state_.holds_place = HoldsPlaceInGroup(pod_);
    const bool failed = TextAt(pod_, {"status", "phase"}) == "Failed";
    if (own.contains("terminated") || failed) {
      state_.phase = Phase::kEnded;
      ReadEnd(At(own, {"terminated"}));
    } else if (own.contains("running")) {
      state_.phase = Phase::kRunning;
      ReadDeletion();
    } else if (IsDeletedUnscheduled(pod_)) {
      state_.phase = Phase::kEnded;
      state_.problem = DeletedPod(name_);
    } else if (!At(pod_, {"spec", "schedulingGates"}).empty()) {
      state_.phase = Phase::kQueued;
      ReadQueue();
    } else {
      ReadScheduling();
      for (const char* kind : {"containerStatuses", "initContainerStatuses"}) {
        for (const Json& container : At(pod_, {"status", kind})) ReadWaiting(container);
      }
    }
    return std::move(state_);
  }

 private:
  void Set(StatusCode code, std::string_view what, std::string_view detail, std::string_view fix,
           absl::Duration patience = absl::InfiniteDuration()) {
    state_.problem = Problem(code, name_, what, detail, fix);
    state_.patience = patience;
  }

  // Where the user sets the pod's "cores" or "memory".
  std::string SettingFor(std::string_view resource) const {
    const Json& labels = At(pod_, {"metadata", "labels"});
    const bool of_chart = TextAt(labels, {"app.kubernetes.io/name"}) == "podring" &&
                          labels.contains("app.kubernetes.io/instance");
    if (role_ == "executor") return StrCat(of_chart ? "executors." : "--executor-", resource);
    // Flags size only a pod that podring has made.
    if (At(pod_, {"metadata", "annotations"}).contains(kNameAnnotation)) {
      return StrCat("--driver-", resource);
    }
    return StrCat("the ", resource, " in ", of_chart ? "driver.resources" : "its Job's resources");
  }

  const Json& Condition(std::string_view type) const {
    return Find(At(pod_, {"status", "conditions"}), "type", type);
  }

  // Kueue takes its finalizer off the pods of a finished Workload, and leaves them gated.
  void ReadQueue() {
    if (role_ != "executor" || TextAt(pod_, {"metadata", "labels", kManagedByKueue}) != "true")
      return;
    const Json& finalizers = At(pod_, {"metadata", "finalizers"});
    if (std::ranges::any_of(finalizers, [](const Json& name) { return name == kManagedByKueue; }))
      return;
    state_.phase = Phase::kEnded;
    state_.dropped_by_queue = true;
    Set(StatusCode::kUnavailable, "was dropped by Kueue before its admission", "",
        "run the job again");
  }

  // If its node is gone, nobody will ever report its end.
  void ReadDeletion() {
    const Json& grace = At(pod_, {"metadata", "deletionGracePeriodSeconds"});
    if (!grace.is_number()) return;
    state_.problem = DeletedPod(name_);
    state_.patience = absl::Seconds(grace.get<int64_t>() + 15);
  }

  const Json* FailedInitContainer() const {
    for (const Json& container : At(pod_, {"status", "initContainerStatuses"})) {
      const Json& code = At(container, {"state", "terminated", "exitCode"});
      if (code.is_number() && code != 0) return &container;
    }
    return nullptr;
  }

  void ReadEnd(const Json& end) {
    const std::string reason = TextAt(end, {"reason"});
    const Json& disruption = Condition("DisruptionTarget");
    const Json& code = At(end, {"exitCode"});
    // A process that the container started may be killed, and the container still succeed.
    if (reason == "OOMKilled" && code != 0) {
      const std::string limit = TextAt(MainContainer(pod_), {"resources", "limits", "memory"});
      Set(StatusCode::kResourceExhausted, "ran out of memory",
          limit.empty() ? reason : StrCat(reason, " at its limit of ", limit),
          "raise " + SettingFor("memory"));
    } else if (reason == "StartError" || reason == "ContainerCannotRun") {
      Set(StatusCode::kInvalidArgument, StrCat("cannot run podring from image ", ImageOf(pod_)),
          TextAt(end, {"message"}), "pass an --image that was built from podring");
    } else if (code != 0 && TextAt(disruption, {"status"}) == "True") {
      Set(StatusCode::kUnavailable, "was evicted", TextAt(disruption, {"message"}),
          "run the job again");
    } else if (code != 0 && At(pod_, {"metadata"}).contains("deletionTimestamp")) {
      state_.problem = DeletedPod(name_);
    } else if (const Json* init = FailedInitContainer(); init != nullptr && !code.is_number()) {
      const Json& its_end = At(*init, {"state", "terminated"});
      Set(StatusCode::kFailedPrecondition,
          StrCat("did not get past its init container ", TextAt(*init, {"name"})),
          StrCat("status ", At(its_end, {"exitCode"}).dump(), " ", TextAt(its_end, {"reason"}), " ",
                 LastLine(TextAt(its_end, {"message"}))),
          "correct it in the pod template");
    } else if (!code.is_number() || !TextAt(pod_, {"status", "reason"}).empty()) {
      Set(StatusCode::kUnavailable, "was stopped by its node",
          StrCat(TextAt(pod_, {"status", "reason"}), " ", TextAt(pod_, {"status", "message"})),
          "check the node, and run the job again");
    } else {
      state_.exit_code = code.get<int>();
      state_.last_words = LastWords(TextAt(end, {"message"}));
      const std::string what = StrCat("exited with status ", *state_.exit_code);
      if (code == 128 + SIGKILL) {
        // Its log has no last word. containerd may learn of the exit before it learns of the cause.
        Set(StatusCode::kUnavailable, what, "killed",
            "if it ran out of memory, raise " + SettingFor("memory"));
      } else {
        Set(StatusCode::kUnavailable, what, state_.last_words, "see its log");
      }
    }
  }

  void ReadScheduling() {
    const Json& scheduled = Condition("PodScheduled");
    if (TextAt(scheduled, {"status"}) != "False") return;
    std::string why = TextAt(scheduled, {"message"});
    why.resize(std::min(why.size(), why.find(" preemption:")));
    if (ContainsAny(why, {"unbound immediate", "persistent volumes to bind", "ephemeral volume"})) {
      Set(StatusCode::kFailedPrecondition, StrCat("waits for an unbound claim: ", Claims()), why,
          "give the claim a PersistentVolume or a storage class that provisions one");
    } else if (StrContains(why, "persistentvolumeclaim \"")) {
      Set(StatusCode::kNotFound, "needs a claim that is missing", why,
          "create the claim in the job's namespace, or correct --volume", kClaimPatience);
    } else {
      Set(StatusCode::kResourceExhausted, "cannot be scheduled", why,
          StrCat("lower ", SettingFor("cores"), " or ", SettingFor("memory"),
                 ", check --node-selector and --toleration, or raise --startup-timeout to "
                 "wait for nodes"));
    }
  }

  void ReadWaiting(const Json& container) {
    const std::string reason = TextAt(container, {"state", "waiting", "reason"});
    const std::string detail =
        StrCat(reason, ": ", TextAt(container, {"state", "waiting", "message"}));
    // A busy registry or a kubelet's cold cache gives the same reasons, and passes.
    const bool definite =
        ContainsAny(detail, {"InvalidImageName", "NeverPull", "not found", "manifest unknown",
                             "denied", "unauthorized", "forbidden", "couldn't find key"});
    if (StrContains(reason, "Image")) {
      Set(StatusCode::kInvalidArgument, StrCat("cannot get image ", TextAt(container, {"image"})),
          detail, "check --image, --image-pull-secret and --image-pull-policy",
          definite ? absl::ZeroDuration() : absl::InfiniteDuration());
    } else if (StrContains(detail, "runAsNonRoot")) {
      Set(StatusCode::kInvalidArgument,
          StrCat("cannot start its container ", TextAt(container, {"name"})), detail,
          "set that container's runAsUser in the pod template", absl::ZeroDuration());
    } else if (absl::StartsWith(reason, "CreateContainer")) {
      Set(StatusCode::kInvalidArgument, "cannot start its container", detail,
          "create the Secret or ConfigMap that it refers to, or correct its settings",
          definite ? kSecretPatience : absl::InfiniteDuration());
    }
  }

  std::string Claims() const {
    std::vector<std::string> claims;
    for (const Json& volume : At(pod_, {"spec", "volumes"})) {
      if (volume.contains("ephemeral")) {
        claims.push_back(StrCat(name_, "-", TextAt(volume, {"name"})));
      }
      if (volume.contains("persistentVolumeClaim")) {
        claims.push_back(TextAt(volume, {"persistentVolumeClaim", "claimName"}));
      }
    }
    return absl::StrJoin(claims, " or ");
  }

  const Json& pod_;
  std::string name_;
  std::string role_;
  PodState state_;
};

}  // namespace

PodState ReadPod(const Json& pod) { return Reader(pod).Read(); }

bool HoldsPlaceInGroup(const Json& pod) {
  return TextAt(pod, {"status", "phase"}) != "Failed" && !IsDeletedUnscheduled(pod);
}

absl::Status DeletedPod(std::string_view pod) {
  return Problem(StatusCode::kUnavailable, pod, "was deleted", "", "run the job again");
}

absl::Status LatePod(std::string_view pod, const PodState& state, std::span<const Json> events) {
  if (!state.problem.ok()) return state.problem;
  const std::string warning = LastWarning(events);
  if (StrContains(warning, "Mount") || StrContains(warning, "Attach")) {
    return Problem(StatusCode::kFailedPrecondition, pod, "cannot mount a volume", warning,
                   "check --volume, and that its node can reach the storage");
  }
  return Problem(StatusCode::kDeadlineExceeded, pod, "did not start in time", warning,
                 "raise --startup-timeout if its image is still being pulled");
}

absl::Status UnreachableDriver(std::string_view pod, std::string_view driver_address) {
  return Problem(
      StatusCode::kUnavailable, pod, StrCat("cannot reach the driver at ", driver_address), "",
      "pass a --driver-host and --driver-port that pods can reach, or use --deploy-mode cluster");
}

absl::Status Refused(std::string_view action, const absl::Status& refusal) {
  if (refusal.ok() || absl::IsCancelled(refusal)) return refusal;
  const std::string_view why = refusal.message();
  const auto with = [&](StatusCode code, std::string_view fix) {
    return absl::Status(code, StrCat("cannot ", action, " (", why, "); ", fix));
  };
  if (StrContains(why, "failed quota")) {
    return with(
        StatusCode::kInvalidArgument,
        "set that in the pod template, or for `submit` set spark.kubernetes.ROLE.limit.cores");
  }
  if (StrContains(why, "exceeded quota")) {
    return with(StatusCode::kResourceExhausted,
                "ask for fewer or smaller pods, or raise the namespace's ResourceQuota");
  }
  if (StrContains(why, "violates PodSecurity")) {
    return with(
        StatusCode::kPermissionDenied,
        "mount storage through a claim, and keep the pod template within the namespace's level");
  }
  if (StrContains(why, "error looking up service account")) {
    return with(StatusCode::kNotFound, "create the service account, or correct --service-account");
  }
  if (StrContains(why, "in API group")) {
    return with(StatusCode::kPermissionDenied,
                "bind the Role in k8s/manifests/rbac.yaml to that user, or choose another "
                "--service-account or --namespace");
  }
  if (absl::IsUnauthenticated(refusal)) {
    return with(StatusCode::kPermissionDenied, "log in again, or check the kubeconfig");
  }
  if (absl::IsNotFound(refusal) && StrContains(why, "namespaces")) {
    return with(StatusCode::kNotFound, "create the namespace, or correct --namespace");
  }
  return {refusal.code(), StrCat("cannot ", action, ": ", why)};
}

std::string LastWarning(std::span<const Json> events) {
  std::pair<std::string, std::string> last;  // Times in RFC 3339 sort as text.
  for (const Json& event : events) {
    // A pull begins only once the volumes are mounted, so it outdates the warnings before it.
    const bool pulling = TextAt(event, {"reason"}) == "Pulling";
    if (TextAt(event, {"type"}) != "Warning" && !pulling) continue;
    last = std::max(
        last, {std::max(TextAt(event, {"lastTimestamp"}), TextAt(event, {"eventTime"})),
               pulling ? "" : StrCat(TextAt(event, {"reason"}), ": ", TextAt(event, {"message"}))});
  }
  return last.second;
}

}  // namespace podring::k8s
