#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <memory>
#include <string>
#include <utility>

#include "benchmarks/crowd/crowd.h"
#include "driver/coordination/coordinator.h"

namespace podring::crowd {
namespace {

constexpr int kStateBytes = 1'700'000;  // About that of `cnn`.
constexpr int kExecutorsPerNode = 10;

// It reports no exits, so no replacement comes while a loss is being measured.
class CrowdCluster final : public Cluster {
 public:
  CrowdCluster(int executors, int socket) : executors_(executors), socket_(socket) {}

  absl::Status Open(const AttachInfo& attach_info, Listener /*listener*/) override {
    for (const std::string& text : {attach_info.driver_address, attach_info.credentials}) {
      send(socket_, text.data(), text.size(), 0);
    }
    return absl::OkStatus();
  }

  void Launch(int executor) override { Ask({.kind = Wish::Kind::kLaunch, .executor = executor}); }
  void Remove(int executor) override { Ask({.kind = Wish::Kind::kKill, .executor = executor}); }
  void OfferScaling(Bounds /*bounds*/) override {}

  absl::Status ExplainAbsence(int executor) override {
    return absl::DeadlineExceededError(Describe(executor) + " did not start in time");
  }

  std::string NodeOf(int executor) const override {
    return std::to_string(executor % (1 + executors_ / kExecutorsPerNode));
  }

  absl::Duration exit_latency() const override { return absl::Hours(1); }
  void Stop() override {}

 private:
  void Ask(Wish wish) const { send(socket_, &wish, sizeof(wish), 0); }

  int executors_;
  int socket_;
};

}  // namespace

absl::Status RunDriver(int executors, int socket) {
  spdlog::set_level(spdlog::level::warn);
  proto::ClusterSpec spec;
  spec.set_num_executors(executors);
  spec.set_min_executors(1);
  spec.set_executor_cores(1);
  spec.set_executor_timeout_seconds(10);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Coordinator> coordinator,
                        Coordinator::Start(std::make_unique<CrowdCluster>(executors, socket), spec,
                                           absl::Minutes(1), {}));
  ABSL_RETURN_IF_ERROR(coordinator->LoadData({}, {}).status());

  Training training = {.on_progress_report = [](const proto::ProgressReport&) {}};
  proto::Fit& fit = *training.fit.mutable_fit();
  fit.set_state(std::string(kStateBytes, '\1'));
  fit.mutable_training()->set_replicas(executors);
  fit.mutable_training()->set_batch_size(executors);
  fit.mutable_training()->set_epochs(1);
  return coordinator->Fit(std::move(training)).status();
}

}  // namespace podring::crowd
