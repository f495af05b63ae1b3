#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "driver/cluster.h"
#include "driver/control_server.h"
#include "driver/event_queue.h"
#include "proto/control.pb.h"

namespace podring {

// What the executors of a ring have in common.
struct RingInfo {
  proto::Isa isa = proto::PORTABLE;
  bool shared_memory = false;
  int threads = 0;  // The fewest that any of them runs.
};

// Makes a ring of executors look like one: each method sends a command to all of them, waits for
// their answers and merges them. An error is the failure's root cause. After one, the coordinator
// is good only for destruction, which ends the executors.
class Coordinator {
 public:
  using ProgressHandler = absl::FunctionRef<void(const proto::Progress&)>;

  // Launches the executors and forms their ring. `stop` cancels this and every later wait.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(std::unique_ptr<Cluster> cluster,
                                                            const proto::ClusterSpec& spec,
                                                            absl::Duration timeout,
                                                            std::stop_token stop);

  ~Coordinator();

  int executors() const { return executors_; }
  const RingInfo& ring() const { return ring_; }

  // Costs nothing if `uri` is the dataset that the executors hold.
  absl::StatusOr<proto::DataInfo> LoadData(const std::string& uri);

  // Rank 0's answer, with the samples of all ranks.
  absl::StatusOr<proto::Fitted> Fit(proto::Fit fit, ProgressHandler on_progress);

  // The sums over all replicas.
  absl::StatusOr<proto::Evaluated::Replica> Evaluate(proto::Evaluate evaluate);

 private:
  using Reports = std::vector<proto::Report>;  // By rank, which is the executor's id.

  Coordinator(std::unique_ptr<Cluster> cluster, int executors, std::stop_token stop);

  absl::Status FormRing(const proto::ClusterSpec& spec, absl::Time deadline);
  void Broadcast(proto::Command command);
  // Waits for a report of this kind from every executor.
  absl::StatusOr<Reports> Gather(proto::Report::KindCase kind,
                                 absl::Time deadline = absl::InfiniteFuture(),
                                 std::optional<ProgressHandler> on_progress = std::nullopt);

  int executors_;
  std::stop_token stop_;
  EventQueue events_;
  std::unique_ptr<ControlServer> server_;
  std::unique_ptr<Cluster> cluster_;
  RingInfo ring_;
  std::optional<std::string> data_uri_;
  proto::DataInfo data_;
};

}  // namespace podring
