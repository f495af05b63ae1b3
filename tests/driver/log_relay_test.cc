// The relay of pods' logs, against a scripted API client.

#include "k8s/log_relay.h"

#include <gtest/gtest.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

namespace podring::k8s {
namespace {

// Notes whose logs are asked for. None of them ends until it is stopped.
class EndlessLogs final : public Client {
 public:
  explicit EndlessLogs(std::set<std::string>& pods) : pods_(pods) {}

  absl::Status ReadLog(const LogRequest& request, absl::FunctionRef<void(std::string_view)>,
                       const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    pods_.insert(request.pod);
    std::condition_variable_any().wait(lock, stop, [] { return false; });
    return absl::OkStatus();
  }

  const std::string& server() const override { return name_; }
  const std::string& name_space() const override { return name_; }
  absl::StatusOr<std::string> LocalAddress(const std::stop_token&) override { return unused_; }
  absl::StatusOr<Json> Create(Resource, const Json&, const std::stop_token&) override {
    return unused_;
  }
  absl::StatusOr<Json> Get(Resource, const std::string&, const std::stop_token&) override {
    return unused_;
  }
  absl::StatusOr<std::vector<Json>> List(Resource, const Selector&,
                                         const std::stop_token&) override {
    return unused_;
  }
  absl::Status MergePatch(Resource, const std::string&, const Json&,
                          const std::stop_token&) override {
    return unused_;
  }
  absl::Status Delete(Resource, const std::string&, const std::stop_token&) override {
    return unused_;
  }
  absl::StatusOr<bool> Allowed(std::string_view, Resource, const std::stop_token&) override {
    return unused_;
  }
  absl::Status Watch(Resource, const Selector&, absl::FunctionRef<void(const Snapshot&)>,
                     const std::stop_token&) override {
    return unused_;
  }
  absl::Status Attach(const AttachRequest&, const std::stop_token&) override { return unused_; }

 private:
  const absl::Status unused_ = absl::UnimplementedError("only logs are scripted");
  const std::string name_;
  std::mutex mutex_;
  std::set<std::string>& pods_;
};

TEST(LogRelay, TakesOnlyAFailedPodOnceItIsFull) {
  std::set<std::string> pods;
  EndlessLogs client(pods);
  {
    LogRelay relay(client);
    for (int pod = 0; pod < 1000; ++pod) relay.Follow(std::to_string(pod), {.has_log = true});
    relay.Follow("succeeded", {.has_log = true, .exit_code = 0});
    relay.Follow("failed", {.has_log = true, .exit_code = 1});
  }
  EXPECT_EQ(std::ssize(pods), LogRelay::kMostLogs + 1);
  EXPECT_TRUE(pods.contains("failed"));
}

}  // namespace
}  // namespace podring::k8s
