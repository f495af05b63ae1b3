#include "common/os/limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "executor/host/scheduling.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

// `files` are named from sys/fs/cgroup.
Limits LimitsOf(const std::string& memberships, const std::map<std::string, std::string>& files) {
  const fs::path root =
      fs::path(testing::TempDir()) / ("podring-cgroup-" + std::to_string(getpid()));
  const auto write = [](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  };
  write(root / "proc/self/cgroup", memberships);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  const Limits limits = CgroupLimits(root);
  fs::remove_all(root);
  return limits;
}

TEST(CgroupLimits, Version2) {
  const Limits limits = LimitsOf("0::/", {{"cpu.max", "150000 100000"}, {"memory.max", "4096"}});
  EXPECT_EQ(limits.cores, 1.5);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(CgroupLimits, Version1UnderTheHostsPath) {
  const Limits limits = LimitsOf("4:cpu,cpuacct:/kubepods/a:b\n3:memory:/kubepods/a:b",
                                 {{"cpu/cpu.cfs_quota_us", "25000"},
                                  {"cpu/cpu.cfs_period_us", "100000"},
                                  {"memory/memory.limit_in_bytes", "8192"}});
  EXPECT_EQ(limits.cores, 0.25);
  EXPECT_EQ(limits.memory_bytes, 8192);
}

TEST(CgroupLimits, TheTightestAncestorCounts) {
  const Limits limits = LimitsOf("0::/a/b", {{"a/cpu.max", "200000 100000"},
                                             {"a/b/cpu.max", "400000 100000"},
                                             {"a/sibling/cpu.max", "100000 100000"}});
  EXPECT_EQ(limits.cores, 2);
}

TEST(CgroupLimits, Unlimited) {
  for (const Limits& limits :
       {LimitsOf("0::/", {{"cpu.max", "max 100000"}, {"memory.max", "max"}}),
        LimitsOf("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
        LimitsOf("", {})}) {
    EXPECT_EQ(limits.cores, Limits{}.cores);
    EXPECT_EQ(limits.memory_bytes, Limits{}.memory_bytes);
  }
}

TEST(ProcessLimits, FollowTheAffinityMask) {
  std::jthread([] {
    const std::vector<int> last = {AllowedCpus().back()};
    ConfineThread(last);
    EXPECT_EQ(AllowedCpus(), last);
    EXPECT_LE(ProcessLimits().cores, 1);
  }).join();
}

TEST(ShareOfCpus, AreDisjointOrNone) {
  const std::vector<int> cpus = {1, 4, 5, 8, 9};
  EXPECT_EQ(ShareOfCpus(cpus, 0, 2), (std::vector{1, 4, 5}));
  EXPECT_EQ(ShareOfCpus(cpus, 1, 2), (std::vector{8, 9}));
  EXPECT_TRUE(ShareOfCpus(cpus, 0, 6).empty());
}

TEST(BudgetThreads, IsTheLeastOfTheWishAndTheShare) {
  EXPECT_EQ(BudgetThreads(64, 2, 4).threads, 4);
  EXPECT_EQ(BudgetThreads(4, 2, 4).threads, 2);
  EXPECT_EQ(BudgetThreads(2.5, 1, 4).threads, 2);
  EXPECT_EQ(BudgetThreads(0.25, 1, 4).threads, 1);
  EXPECT_EQ(BudgetThreads(Limits{}.cores, 1, 4).threads, 4);
}

TEST(BudgetThreads, SpinsOnlyOnCoresOfItsOwn) {
  EXPECT_TRUE(BudgetThreads(2, 2, 1).spin);
  EXPECT_FALSE(BudgetThreads(2, 3, 1).spin);
  EXPECT_FALSE(BudgetThreads(0.5, 1, 1).spin);
}

}  // namespace
}  // namespace podring
