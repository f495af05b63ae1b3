// The states and names that a test cluster does not readily produce.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"
#include "k8s/objects/objects.h"

namespace podring::k8s {
namespace {

using Phase = PodState::Phase;
using testing::HasSubstr;

TEST(JobName, IsADnsLabelForAnyText) {
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::string given(random() % (seed % 2 == 0 ? 5 : 300), ' ');
    for (char& c : given) c = static_cast<char>(random() % 256);
    const JobName name = JobName::New(given);
    const std::string longest = name.driver() + "-abcde";
    ASSERT_LE(longest.size(), 63);
    ASSERT_THAT(longest, testing::MatchesRegex("[a-z][a-z0-9]*(-[a-z0-9]+)*"));
    ASSERT_NE(name.id, JobName::New(given).id);
  }
  EXPECT_THAT(JobName::New("My_Job.py").id, testing::StartsWith("my-job-py-"));
  EXPECT_THAT(JobName::New("3d").id, testing::StartsWith("podring-3d-"));
}

TEST(JobName, NamesEachAttemptWithinALabelForAnyJob) {
  for (const std::string& id :
       {std::string("a"), std::string(49, 'a') + "." + std::string(13, 'b')}) {
    const JobName name = JobName{.id = id}.NewAttempt();
    EXPECT_EQ(name.id, id);
    EXPECT_THAT(name.attempt, testing::MatchesRegex("a{1,49}-[0-9a-f]{5}"));
  }
}

TEST(MemoryLimit, IsTheTemplatesOrElseThePodsSize) {
  const auto limit = [](const char* resources) {
    Json pod;
    pod["spec"]["containers"][0]["resources"] = Json::parse(resources);
    return MemoryLimit(pod, {});
  };
  EXPECT_EQ(limit("{}"), 1 << 30);
  EXPECT_EQ(limit(R"({"limits": {"memory": "1.5Gi"}})"), 3 << 29);
  EXPECT_EQ(limit(R"({"limits": {"memory": "500M"}})"), 500'000'000);
  EXPECT_EQ(limit(R"({"limits": {"memory": "129e6"}})"), 129'000'000);
  EXPECT_EQ(limit(R"({"limits": {"memory": 4096}})"), 4096);
  EXPECT_EQ(limit(R"({"requests": {"memory": "1Gi"}})"), std::nullopt);
}

// An executor, with a sidecar that a webhook has put first.
Json PodWith(const char* status) {
  Json pod = ExecutorPod(
      {.name = {.id = "j"},
       .pod_template = Json::parse(
           R"({"metadata": {}, "spec": {"containers": [{"name": "main", "image": "i"}]}})")},
      0, /*pod_group=*/"");
  Json& containers = pod["spec"]["containers"];
  containers.insert(containers.begin(), Json{{"name", "proxy"}});
  pod["status"] = Json::parse(status);
  return pod;
}

TEST(ReadPod, GoesByItsOwnContainer) {
  const PodState state = ReadPod(PodWith(R"({"phase": "Running", "containerStatuses": [
      {"name": "proxy", "state": {"running": {}}},
      {"name": "main", "state": {"terminated": {"exitCode": 127, "message": "first\nno libfoo\n"}}}]})"));
  EXPECT_EQ(state.phase, Phase::kEnded);
  EXPECT_EQ(state.exit_code, 127);
  EXPECT_EQ(state.problem.message(),
            "pod j-exec-0 exited with status 127 (no libfoo); see its log");
}

TEST(ReadPod, TakesNoLineOfProgressForTheCause) {
  const auto last_words = [](const std::string& message) {
    Json pod = PodWith(R"({"containerStatuses": [{"name": "main"}]})");
    pod["status"]["containerStatuses"][0]["state"]["terminated"] = {{"exitCode", 1},
                                                                    {"message", message}};
    return ReadPod(pod).last_words;
  };
  const std::string progress = "10:47:46 info    executor 1: finished\n";
  EXPECT_EQ(last_words("Traceback\nValueError: x\n" + progress), "ValueError: x");
  std::string flood;
  while (flood.size() < 3000) flood += progress;
  EXPECT_EQ(last_words(flood.substr(flood.size() - 2048)), "");
  EXPECT_EQ(last_words(std::string(3000, 'x')).size(), 3000);
}

TEST(ReadPod, NamesWhatTheClusterDid) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"phase": "Failed", "reason": "OutOfcpu", "message": "full"})",
       "stopped by its node (OutOfcpu full)"},
      {R"({"conditions": [{"type": "DisruptionTarget", "status": "True", "message": "preempted"}],
           "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 143}}}]})",
       "was evicted (preempted)"},
      {R"({"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 128,
           "reason": "StartError", "message": "not in $PATH"}}}]})",
       "cannot run podring from image i (not in $PATH)"},
      {R"({"phase": "Failed", "initContainerStatuses": [{"name": "warm", "state": {"terminated":
           {"exitCode": 7, "reason": "Error"}}}]})",
       "init container warm (status 7 Error)"},
  };
  for (const auto& [status, message] : cases) {
    const PodState state = ReadPod(PodWith(status));
    EXPECT_EQ(state.phase, Phase::kEnded);
    EXPECT_EQ(state.exit_code, std::nullopt);
    EXPECT_THAT(state.problem.message(), HasSubstr(message));
  }
}

TEST(ReadPod, GoesByTheExitCodeWhereTheReasonMisleads) {
  const auto ended = [](const char* reason, int code) {
    Json pod = PodWith(R"({"containerStatuses": [{"name": "main"}]})");
    pod["status"]["containerStatuses"][0]["state"]["terminated"] = {{"reason", reason},
                                                                    {"exitCode", code}};
    return ReadPod(pod);
  };
  EXPECT_EQ(ended("OOMKilled", 0).exit_code, 0);
  EXPECT_THAT(ended("Error", 137).problem.message(), HasSubstr("raise --executor-memory"));
}

TEST(ReadPod, NamesTheSettingThatSizesThePod) {
  Json pod = PodWith(R"({"containerStatuses": [{"name": "main", "state": {"terminated":
      {"reason": "OOMKilled", "exitCode": 137}}}]})");
  const auto fix = [&] { return std::string(ReadPod(pod).problem.message()); };
  Json& labels = pod["metadata"]["labels"];
  labels[kRoleLabel] = "driver";
  EXPECT_THAT(fix(), HasSubstr("raise --driver-memory"));
  pod["metadata"]["annotations"].erase(kNameAnnotation);
  EXPECT_THAT(fix(), HasSubstr("raise the memory in its Job's resources"));
  labels.update({{"app.kubernetes.io/name", "podring"}, {"app.kubernetes.io/instance", "clicks"}});
  EXPECT_THAT(fix(), HasSubstr("raise the memory in driver.resources"));
  labels[kRoleLabel] = "executor";
  EXPECT_THAT(fix(), HasSubstr("raise executors.memory"));
}

TEST(ReadPod, DoesNotWaitForARegistryThatForbids) {
  const PodState state = ReadPod(PodWith(R"({"containerStatuses": [{"name": "main", "state":
      {"waiting": {"reason": "ErrImagePull", "message": "unexpected status: 403 Forbidden"}}}]})"));
  EXPECT_EQ(state.patience, absl::ZeroDuration());
}

TEST(ReadPod, WaitsForABusyRegistry) {
  const PodState state = ReadPod(PodWith(R"({"containerStatuses": [
      {"name": "proxy", "image": "p", "state": {"waiting": {"reason": "ErrImagePull", "message": "pull QPS exceeded"}}},
      {"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}]})"));
  EXPECT_EQ(state.phase, Phase::kStarting);
  EXPECT_THAT(state.problem.message(), HasSubstr("cannot get image p"));
  EXPECT_EQ(state.patience, absl::InfiniteDuration());
}

TEST(ReadPod, WaitsForAClaimThatIsBeingMade) {
  const PodState state = ReadPod(PodWith(R"({"conditions": [{"type": "PodScheduled",
      "status": "False", "message":
      "waiting for ephemeral volume controller to create the persistentvolumeclaim \"x\""}]})"));
  EXPECT_THAT(state.problem.message(), HasSubstr("unbound claim"));
  EXPECT_EQ(state.patience, absl::InfiniteDuration());
}

TEST(ReadPod, GivesUpOnADeletedPodWhoseNodeIsSilent) {
  Json pod = PodWith(R"({"containerStatuses": [{"name": "main", "state": {"running": {}}}]})");
  pod["metadata"]["deletionGracePeriodSeconds"] = 30;
  EXPECT_EQ(ReadPod(pod).patience, absl::Seconds(45));
}

TEST(LatePod, IgnoresAMountThatHasSinceSucceeded) {
  const Json events = Json::parse(R"([
      {"type": "Warning", "reason": "FailedMount", "lastTimestamp": "2026-01-01T00:00:01Z"},
      {"type": "Normal", "reason": "Pulling", "lastTimestamp": "2026-01-01T00:00:03Z"}])");
  const auto all = events.get<std::vector<Json>>();
  EXPECT_THAT(LatePod("p", {}, std::span(all).first(1)).message(), HasSubstr("cannot mount"));
  EXPECT_THAT(LatePod("p", {}, all).message(), HasSubstr("still being pulled"));
}

TEST(IsUnder, ComparesWholeNames) {
  const std::vector<std::string> mounts = {"/data", "/a/b/"};
  for (const char* path : {"/data", "/data/", "//data/./x", "/a/b", "/x/../a/b/c"}) {
    EXPECT_TRUE(IsUnder(path, mounts)) << path;
  }
  for (const char* path : {"/database", "data/x", "/data/../x", "/a", ""}) {
    EXPECT_FALSE(IsUnder(path, mounts)) << path;
  }
}

}  // namespace
}  // namespace podring::k8s
