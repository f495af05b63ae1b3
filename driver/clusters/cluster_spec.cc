#include "driver/clusters/cluster_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <string>

#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "driver/coordination/cluster.h"

namespace podring {

absl::StatusOr<proto::ClusterSpec> MakeClusterSpec(const ContextOptions& options) {
  const std::string& master = options.master;
  if (master != "local" && master != "k8s" && !master.starts_with("k8s://")) {
    return absl::InvalidArgumentError(
        absl::StrCat("--master ", Quoted(master),
                     " is not supported; use local, k8s or k8s://https://HOST:PORT"));
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--master", master));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--name", options.name));
  ABSL_RETURN_IF_ERROR(CheckRange("--num-executors", options.num_executors, 1, kMaxExecutors));
  ABSL_RETURN_IF_ERROR(
      CheckRange("--min-executors", options.min_executors, 1, options.num_executors));
  ABSL_RETURN_IF_ERROR(CheckRange("--max-executors", options.max_executors.value_or(kMaxExecutors),
                                  options.num_executors, kMaxExecutors));
  const double timeout = absl::ToDoubleSeconds(absl::FromChrono(options.executor_timeout));
  ABSL_RETURN_IF_ERROR(CheckRange("--executor-timeout, in seconds,", timeout, 1.0, 86'400.0));
  ABSL_RETURN_IF_ERROR(
      CheckRange("--executor-cores", options.executor_cores, 1, kMaxExecutorCores));
  if (options.executor_memory_bytes.value_or(1) < 1) {
    return absl::InvalidArgumentError(
        "--executor-memory must be above 0; leave it out for the default");
  }

  proto::ClusterSpec spec;
  spec.set_master(options.master);
  spec.set_num_executors(options.num_executors);
  spec.set_min_executors(options.min_executors);
  spec.set_max_executors(options.max_executors.value_or(0));
  spec.set_executor_timeout_seconds(timeout);
  spec.set_executor_cores(options.executor_cores);
  spec.set_executor_memory_bytes(options.executor_memory_bytes.value_or(0));
  spec.set_transport(options.transport == ContextOptions::Transport::kGrpc
                         ? proto::ClusterSpec::GRPC
                         : proto::ClusterSpec::AUTO);
  return spec;
}

}  // namespace podring
