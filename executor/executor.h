#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "data/load.h"
#include "executor/engine/workers.h"
#include "executor/preparer.h"
#include "executor/ring/all_reduce.h"
#include "executor/ring/grpc_link.h"
#include "executor/ring/shared_memory_link.h"
#include "executor/workspace.h"
#include "proto/control.pb.h"

namespace podring {

// Carries out the driver's commands, as proto/control.proto describes them. For one thread.
class Executor {
 public:
  using Reporter = absl::FunctionRef<void(const proto::Report&)>;

  struct Options {
    std::string host;  // Where its end of the ring serves.
    std::string credentials;
    bool in_pod = false;
  };

  // Opens this executor's ends of the ring.
  static absl::StatusOr<Executor> Create(const Options& options);

  proto::Hello Hello(int id) const;

  // Reports any progress, and then the answer or a Failure.
  void Handle(const proto::Command& command, Reporter report);

 private:
  Executor() = default;

  absl::StatusOr<proto::Report> Answer(const proto::Command& command, Reporter report);
  absl::StatusOr<proto::Joined> Join(const proto::Join& join);
  absl::StatusOr<proto::DataInfo> LoadData(const proto::LoadData& command);
  absl::Status ReadData(const proto::DataSpec& spec);
  Resources resources() const;
  Placement Place(const proto::TrainingSpec& training) const;

  proto::Isa isa_ = proto::PORTABLE;  // The best there is, and from Join on the job's.
  std::unique_ptr<GrpcLink> grpc_link_;
  std::unique_ptr<SharedMemoryLink> shared_memory_link_;  // Null in a pod, or if there is none.

  // From Join on.
  std::unique_ptr<Workers> workers_;
  Link* link_ = nullptr;
  int rank_ = 0;
  int executors_ = 1;
  int threads_ = 1;
  int64_t memory_bytes_ = 0;  // For the data and the model.
  std::optional<Preparer> preparer_;

  std::optional<LoadedData> data_;
  std::string data_spec_;  // Serialized.
  proto::DataInfo data_info_;
};

}  // namespace podring
