#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "driver/coordination/cluster.h"
#include "driver/coordination/control_server.h"
#include "driver/coordination/executor_pool.h"
#include "driver/coordination/supervisor.h"
#include "models/files/output_folder.h"
#include "proto/control.pb.h"

namespace podring {

// As in proto::LoadData.
struct LoadChoices {
  bool validates_on_test = false;
  bool as_kept = false;
};

// Makes a group of executors look like one that does not fail: each method has them do a piece of
// work, with any that are lost on the way made up for, and merges their answers. An error is the
// failure's root cause. After one, the coordinator is good only for Recover, for WindDown and for
// destruction, which ends the executors.
class Coordinator {
 public:
  using ProgressHandler = absl::FunctionRef<void(const proto::Progress&)>;

  // Launches the executors. They have `timeout` to attach, or longer while the cluster excuses
  // them. `stop` cancels this and every later wait.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(std::unique_ptr<Cluster> cluster,
                                                            const proto::ClusterSpec& spec,
                                                            absl::Duration timeout,
                                                            const std::stop_token& stop);

  ~Coordinator();

  // As in ExecutorPool.
  proto::Isa PinIsa(proto::Isa cap = proto::Isa_MAX) { return pool_->PinIsa(cap); }
  int threads() const;  // Of one executor.
  std::set<std::string> cpus() const;
  bool shares_memory() const { return pool_->ShareMemory(pool_->Ready()); }

  // From any thread: cancels the method in hand, or else the next.
  void Interrupt();
  // Makes it fit for new work after an error or an interrupt. It fails if an executor stays busy
  // with the old work, or the job can no longer have all of its executors.
  absl::Status Recover();
  // Between two pieces of work: the first frees what only the last one needed, and the second
  // replaces executors that have been lost.
  void Rest();
  absl::Status Tend() { return pool_->Tend(); }

  // Waits until all that were lost have been replaced.
  absl::Status AwaitAll();

  // As by SIGKILL, for a benchmark of recovery.
  void Kill(int executor);

  // Lets `podring scale` ask for as many executors as that.
  void AllowScalingFor(int replicas);

  // Reads nothing if it is a dataset that the executors hold, and its files have not changed.
  absl::StatusOr<proto::DataInfo> LoadData(const proto::DataSpec& spec,
                                           const proto::Normalization& normalization,
                                           const LoadChoices& choices = {});

  absl::StatusOr<proto::Checkpoints> FindCheckpoints(const std::string& dir);
  absl::StatusOr<Trained> Fit(Training training);

  // For Evaluate and Predict. It sends nothing if they are the ones that the executors hold.
  void HoldWeights(const absl::Cord& state);

  // All answers as one, with the replicas in order. A pair may occur more than once.
  absl::StatusOr<proto::Tally> Evaluate(proto::Evaluate evaluate);

  // Each executor's share.
  absl::StatusOr<std::vector<proto::TableCensus>> SurveyTable(const proto::SurveyTable& survey);
  // As Report.columns has them.
  absl::StatusOr<absl::Cord> ReadColumns(const proto::ReadColumns& read);

  // The values or the masks for the whole run.
  absl::StatusOr<proto::Predicted> Predict(proto::Predict predict);

  absl::StatusOr<proto::Explained> Explain(proto::Explain explain);

  // Each executor's answer. Not for all-reduces.
  absl::StatusOr<std::vector<proto::Measured>> Measure(const proto::Measure& measure);

  // Writes the files under every executor's working folder. Call it at most once, before LoadData.
  absl::Status PlaceFiles(proto::PlaceFiles files);
  // The same at any time, for one of ExecutorPool::kUploads sets of files.
  absl::Status Upload(int slot, proto::PlaceFiles files);

  // What models/files/output_folder.h does, in an executor's file system. The coordinator survives
  // their faults.
  absl::Status CheckOutput(const std::string& uri, bool overwrite, bool shared = false);
  absl::Status WriteOutput(const std::string& uri, bool overwrite, const OutputFiles& files);
  absl::StatusOr<proto::OutputSurvey> SurveyOutput(const std::string& uri);
  absl::Status RemoveUnfinished(proto::RemoveUnfinished removal);
  absl::Status WriteFile(const std::string& uri, const std::string& contents);

  // After an error, lets those methods try the executors that are left, without waiting for more.
  void WindDown() { winding_down_ = true; }

  // From the first of the remaining methods on, a lost executor is an error.

  // What each executor can do with the folders, and how fast it finds an all-reduce. By rank.
  absl::StatusOr<std::vector<proto::Probed>> Probe(std::vector<std::string> folders);

  // Each executor's times, on a group of all.
  absl::StatusOr<std::vector<proto::Measured>> TimeAllReduces(std::span<const int64_t> bytes);

  // The steps of `data prepare`, in order. data/prepare/ describes them.
  absl::Status ClaimDestination(const proto::Destination& destination);
  absl::StatusOr<std::vector<proto::Surveyed>> Survey(const proto::DataSpec& spec,
                                                      ProgressHandler on_progress);
  absl::Status WriteParts(const proto::Preparation& plan, ProgressHandler on_progress);
  absl::Status Publish(const proto::Preparation& plan);

 private:
  using Reports = std::vector<proto::Report>;  // By rank.

  struct Request {
    proto::Report::KindCase answer = proto::Report::kDone;
    int most_executors = 1;
    std::optional<ProgressHandler> on_progress;
  };

  explicit Coordinator(std::unique_ptr<Cluster> cluster) : cluster_(std::move(cluster)) {}

  // Begins again, with those that are then ready, if an executor is lost before it has answered.
  absl::StatusOr<Reports> Ask(const proto::Command& command, const Request& request);
  absl::Status FormGroupOfAll();

  std::unique_ptr<ControlServer> server_;
  std::unique_ptr<Cluster> cluster_;
  std::optional<ExecutorPool> pool_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
  bool winding_down_ = false;
  std::optional<absl::Cord> held_weights_;
};

}  // namespace podring
