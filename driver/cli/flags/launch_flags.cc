#include "driver/cli/flags/launch_flags.h"

#include "driver/cli/flags/flags.h"
#include "driver/clusters/cluster_spec.h"
#include "k8s/objects/pod_flags.h"

namespace podring {
namespace {

using k8s::PodSettings;

constexpr const char* kClusterGroup = "CLUSTER";
constexpr const char* kKubernetesGroup = "KUBERNETES";
constexpr const char* kPodsGroup = "PODS";

template <typename T>
Syntax<T> From(std::string placeholder, absl::StatusOr<T> (*parse)(std::string_view)) {
  return {std::move(placeholder), [parse](const std::string& text) -> absl::StatusOr<T> {
            absl::StatusOr<T> value = parse(text);
            if (value.ok()) return value;
            return absl::InvalidArgumentError(absl::StrCat(": ", value.status().message()));
          }};
}

// Flags that apply to each of some kinds of pods.
class PodFlags {
 public:
  PodFlags(CLI::App& app, std::vector<PodSettings*> pods) : app_(app), pods_(std::move(pods)) {}

  void Set(const std::string& name, std::string PodSettings::* field, const char* placeholder,
           const std::string& help) {
    Add(
        name, Text(placeholder),
        [field](PodSettings& pod, const std::string& value) { pod.*field = value; }, help);
  }

  template <typename T>
  void Append(const std::string& name, std::vector<T> PodSettings::* field, const Syntax<T>& syntax,
              const std::string& help) {
    Repeatable(Add(
        name, syntax, [field](PodSettings& pod, const T& value) { (pod.*field).push_back(value); },
        help));
  }

  template <typename T>
  void Insert(const std::string& name, std::map<std::string, T> PodSettings::* field,
              const Syntax<T>& syntax, const std::string& help) {
    const auto insert = [field](PodSettings& pod, const std::pair<std::string, T>& entry) {
      (pod.*field)[entry.first] = entry.second;
    };
    Repeatable(Add(name, Named(syntax), insert, help));
  }

 private:
  template <typename T, typename Apply>
  CLI::Option* Add(const std::string& name, const Syntax<T>& syntax, Apply apply,
                   const std::string& help) {
    const auto apply_to_each = [pods = pods_, apply](const T& value) {
      for (PodSettings* pod : pods) apply(*pod, value);
    };
    return AddAction(app_, name, syntax, apply_to_each, help);
  }

  CLI::App& app_;
  std::vector<PodSettings*> pods_;
};

void AddExecutorFlags(CLI::App& app, LaunchOptions& launch) {
  using Mode = LaunchOptions::DeployMode;
  using Transport = ContextOptions::Transport;
  ContextOptions& context = launch.context;
  app.option_defaults()->group(kClusterGroup);
  AddFlag(app, "--deploy-mode", launch.deploy_mode,
          OneOf<Mode>({{"client", Mode::kClient}, {"cluster", Mode::kCluster}}),
          "Run the driver here, or in a pod (default: client)");
  AddFlag(app, "--name", context.name, Text("NAME"), WithDefault("The job's name", context.name));
  AddFlag(app, "--num-executors", context.num_executors, Whole<int>(),
          WithDefault("Executor processes or pods", context.num_executors));
  AddFlag(app, "--min-executors", context.min_executors, Whole<int>(),
          WithDefault("With fewer, training waits for replacements", context.min_executors));
  AddFlag(app, "--max-executors", context.max_executors, Whole<int>(),
          "The most that `podring scale` may ask for (default: --replicas)");
  AddFlag(app, "--executor-cores", context.executor_cores, Whole<int>(),
          WithDefault("Cores for each executor", context.executor_cores));
  AddFlag(app, "--executor-memory", context.executor_memory_bytes, Size(),
          "Memory for each executor, such as 2g (default: its share, or 1g for a pod)");
  AddFlag(app, "--transport", context.transport,
          OneOf<Transport>({{"auto", Transport::kAuto}, {"grpc", Transport::kGrpc}}),
          "Shared memory where possible, or always gRPC (default: auto)");
  AddAction(
      app, "--startup-timeout", Duration(),
      [&context](absl::Duration limit) {
        context.startup_timeout = absl::ToChronoMilliseconds(limit);
      },
      "How long executors may take to start (default: 2m)");
  AddAction(
      app, "--executor-timeout", Duration(),
      [&context](absl::Duration limit) {
        context.executor_timeout = absl::ToChronoMilliseconds(limit);
      },
      "An executor that is silent for this long is replaced (default: 10s)");
}

void AddDeploymentFlags(CLI::App& app, LaunchOptions& launch) {
  k8s::Deployment& deployment = launch.deployment;
  app.option_defaults()->group(kKubernetesGroup);
  app.add_flag("--dry-run", launch.dry_run, "Print the objects as YAML, and create nothing");
  app.add_flag("--detach", launch.detach, "In cluster mode, return once the job is submitted");
  AddFlag(app, "--driver-host", deployment.driver_host, Text("HOST"),
          "Where pods reach the driver (default: its address on the way to the API server)");
  AddFlag(app, "--driver-port", deployment.driver_port, Whole<uint32_t>(65535),
          "The driver's port (default: 7078 in a driver's pod, or else a free one)");
  AddAction(
      app, "--driver-cores", Whole<uint32_t>(kMaxExecutorCores),
      [&pod = deployment.driver](int cores) {
        pod.cpu_request = pod.cpu_limit = absl::StrCat(cores);
      },
      "For the driver's pod (default: 1)");
  AddFlag(app, "--driver-memory", deployment.driver.memory_bytes, Size(),
          "For the driver's pod (default: 1g)");
  AddFlag(app, "--driver-lost-timeout", deployment.driver_lost_timeout, Duration(),
          "The cluster deletes the job's objects after this long without word from the driver "
          "(default: 10m)");
  AddFlag(app, "--queue", deployment.queue, Text("NAME"),
          "Hand the executors to this Kueue queue as one group");
  app.add_flag("--keep-executors", deployment.keep_executors, "Keep their pods after the job");
  Repeatable(AddAction(
      app, "--files", Text("PATH[#NAME]"),
      [&launch](const std::string& file) { launch.files.push_back(file); },
      "Copy a file to the executors' working folder"));
  Repeatable(AddAction(
      app, "--archives", Text("PATH[#NAME]"),
      [&launch](const std::string& file) { launch.archives.push_back(file); },
      "Unpack an archive there"));
  AddFlag(
      app, "--upload-path", deployment.upload_path, Text("DIR"),
      "In cluster mode, a folder shared with the driver's pod, in place of streaming large files");
  AddFlag(app, "--streamed-files", launch.streamed_files, Text("JSON"), "")->group("");  // Hidden.
}

void AddPodFlags(CLI::App& app, k8s::Deployment& deployment) {
  const Syntax<std::string> any_text = AnyText();
  app.option_defaults()->group(kPodsGroup);
  PodFlags pods(app, {&deployment.executor, &deployment.driver});
  pods.Set("--image", &PodSettings::image, "IMAGE", "podring's image");
  pods.Set("--image-pull-policy", &PodSettings::pull_policy, "POLICY",
           "Always, IfNotPresent or Never");
  pods.Append("--image-pull-secret", &PodSettings::pull_secrets, Text("NAME"),
              "A Secret for the registry");
  pods.Set("--service-account", &PodSettings::service_account, "NAME",
           "In cluster mode it needs podring's Role");
  pods.Append("--volume", &PodSettings::volumes, From("TYPE:SOURCE:/MOUNT", k8s::ParseVolume),
              "claim:NAME:/MOUNT, nfs:SERVER:/EXPORT:/MOUNT, hostPath:/PATH:/MOUNT, "
              "secret:NAME:/MOUNT or emptyDir:/MOUNT, and then perhaps :ro,subPath=DIR");
  pods.Insert("--label", &PodSettings::labels, any_text, "A label");
  pods.Insert("--annotation", &PodSettings::annotations, any_text, "An annotation");
  pods.Insert("--node-selector", &PodSettings::node_selector, any_text,
              "A label that nodes must have");
  pods.Append("--toleration", &PodSettings::tolerations,
              From("KEY[=VALUE][:EFFECT]", k8s::ParseToleration), "A taint to tolerate");
  pods.Insert("--env", &PodSettings::environment, any_text, "A variable");
  pods.Insert("--secret-env", &PodSettings::secret_environment,
              From("SECRET:KEY", k8s::ParseSecretKey), "A variable from a Secret");
  pods.Set("--pod-template", &PodSettings::pod_template, "FILE",
           "A Pod in YAML or JSON, for all else");
}

// These must be added after the flags for all pods, since CLI11 applies flags in that order.
void AddRoleFlags(CLI::App& app, const std::string& role, PodSettings& settings) {
  PodFlags pod(app, {&settings});
  const std::string only = absl::StrCat(", for ", role, " pods alone");
  pod.Set(absl::StrCat("--", role, "-pod-template"), &PodSettings::pod_template, "FILE",
          "In place of --pod-template" + only);
  pod.Insert(absl::StrCat("--", role, "-node-selector"), &PodSettings::node_selector, AnyText(),
             "A --node-selector" + only);
  pod.Append(absl::StrCat("--", role, "-toleration"), &PodSettings::tolerations,
             From("KEY[=VALUE][:EFFECT]", k8s::ParseToleration), "A --toleration" + only);
}

bool NeedsKubernetes(const CLI::Option& flag) {
  return flag.get_group() == kKubernetesGroup || flag.get_group() == kPodsGroup;
}

}  // namespace

void AddAccessFlags(CLI::App& app, LaunchOptions& launch) {
  k8s::Access& access = launch.deployment.access;
  app.option_defaults()->group(kClusterGroup);
  AddFlag(app, "--master", launch.context.master, Text("MASTER"),
          WithDefault("local, k8s for the kubeconfig's cluster, or k8s://https://HOST:PORT",
                      launch.context.master));
  app.option_defaults()->group(kKubernetesGroup);
  AddFlag(app, "--kubeconfig", access.kubeconfig, Text("FILE"),
          "Default: $KUBECONFIG, or ~/.kube/config");
  AddFlag(app, "--context", access.context, Text("NAME"), "Default: the kubeconfig's current one");
  AddFlag(app, "-n,--namespace", access.name_space, Text("NAME"), "Default: the context's");
}

void AddLaunchFlags(CLI::App& app, LaunchOptions& launch) {
  AddAccessFlags(app, launch);
  AddExecutorFlags(app, launch);
  AddDeploymentFlags(app, launch);
  AddPodFlags(app, launch.deployment);
  AddRoleFlags(app, "executor", launch.deployment.executor);
  AddRoleFlags(app, "driver", launch.deployment.driver);
}

void CheckLaunchFlags(const CLI::App& app, const LaunchOptions& launch) {
  const bool in_cluster = launch.deploy_mode == LaunchOptions::DeployMode::kCluster;
  if (launch.context.master == "local") {
    if (in_cluster) throw CLI::ValidationError("--deploy-mode cluster needs --master k8s");
    if (launch.dry_run) throw CLI::ValidationError("--dry-run needs --master k8s");
    for (const CLI::Option* flag : app.parse_order()) {
      if (NeedsKubernetes(*flag)) {
        throw CLI::ValidationError(flag->get_name() + " needs --master k8s");
      }
    }
  }
  for (const std::string flag :
       {"--detach", "--driver-pod-template", "--driver-node-selector", "--driver-toleration"}) {
    if (app.count(flag) > 0 && !in_cluster) {
      throw CLI::ValidationError(flag + " needs --deploy-mode cluster");
    }
  }
  if (app.count("--driver-host") > 0 && in_cluster) {
    throw CLI::ValidationError("--driver-host is for --deploy-mode client");
  }
}

std::vector<std::string> OwnArguments(const CLI::App& app) {
  std::vector<std::string> arguments = {app.get_name()};
  for (const CLI::Option* flag : app.get_options()) {
    if (flag->get_group() == kClusterGroup || NeedsKubernetes(*flag)) continue;
    if (flag->get_name() == "--job") continue;  // Its keys are among the flags by now.
    for (const std::string& value : flag->results()) {
      const bool is_switch = flag->get_expected_max() == 0 && value == "true";
      arguments.push_back(is_switch ? flag->get_name()
                                    : absl::StrCat(flag->get_name(), "=", value));
    }
  }
  return arguments;
}

}  // namespace podring
