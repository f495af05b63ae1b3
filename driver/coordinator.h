#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "data/output_folder.h"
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

  // Launches the executors and forms their ring. They have `timeout` to attach, or longer while the
  // cluster excuses them, and `timeout` again to connect. `stop` cancels this and every later wait.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(std::unique_ptr<Cluster> cluster,
                                                            const proto::ClusterSpec& spec,
                                                            absl::Duration timeout,
                                                            std::stop_token stop);

  ~Coordinator();

  int executors() const { return executors_; }
  const RingInfo& ring() const { return ring_; }

  // Reads nothing if it is the dataset that the executors hold.
  absl::StatusOr<proto::DataInfo> LoadData(const proto::DataSpec& spec,
                                           const proto::Normalization& normalization);

  // Rank 0's answer, with the samples of all ranks.
  absl::StatusOr<proto::Fitted> Fit(proto::Fit fit, ProgressHandler on_progress);

  // All answers as one, with the replicas in order. A pair may occur more than once.
  absl::StatusOr<proto::Evaluated> Evaluate(proto::Evaluate evaluate);

  // The values for the whole run.
  absl::StatusOr<std::string> Predict(proto::Predict predict);

  absl::StatusOr<proto::Explained> Explain(proto::Explain explain);

  // Writes the files under every executor's working folder.
  absl::Status PlaceFiles(proto::PlaceFiles files);

  // What data/output_folder.h does, in rank 0's file system. The coordinator survives their faults.
  absl::Status CheckOutput(const std::string& uri, bool overwrite);
  absl::Status WriteOutput(const std::string& uri, bool overwrite, const OutputFiles& files);

  // What each executor can do with the folders, and how fast it finds the ring. By rank.
  absl::StatusOr<std::vector<proto::Probed>> Probe(std::vector<std::string> folders);

  // The steps of `data prepare`, in order. data/prepare/ describes them.
  absl::Status ClaimDestination(const proto::Destination& destination);
  absl::StatusOr<std::vector<proto::Surveyed>> Survey(const proto::DataSpec& spec,
                                                      ProgressHandler on_progress);
  absl::Status WriteParts(const proto::Preparation& plan, ProgressHandler on_progress);
  absl::Status Publish(const proto::Preparation& plan);

 private:
  using Reports = std::vector<proto::Report>;  // By rank, which is the executor's id.

  struct Expectation {
    proto::Report::KindCase kind = proto::Report::kDone;
    bool rank_0_only = false;
    absl::Duration timeout = absl::InfiniteDuration();
    // Asked each second past the timeout about each executor that is late. OK to wait on.
    std::function<absl::Status(int executor)> on_late;
    std::optional<ProgressHandler> on_progress;
  };

  Coordinator(std::unique_ptr<Cluster> cluster, int executors, std::stop_token stop);

  absl::Status FormRing(const proto::ClusterSpec& spec, absl::Duration timeout);
  absl::StatusOr<Reports> Gather(const Expectation& expected);
  absl::Status Blame(int executor, absl::StatusCode code, std::string_view what) const;
  absl::Status FailureStatus(int executor, const proto::Failure& failure) const;
  absl::Status NotJoined(int rank, const proto::Join& join) const;

  int executors_;
  std::stop_token stop_;
  EventQueue events_;
  std::unique_ptr<ControlServer> server_;
  std::unique_ptr<Cluster> cluster_;
  absl::Status disconnected_;  // The first lost connection, which dooms later commands too.
  RingInfo ring_;
};

}  // namespace podring
