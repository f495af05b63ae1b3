// Commands about files that only executors see, with real executors started as a pod starts them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "driver/clusters/local_cluster.h"
#include "driver/coordination/coordinator.h"
#include "storage/storage.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;

class RemoteFilesTest : public ScratchFolderTest {
 protected:
  // Executor N works in the folder N.
  std::unique_ptr<Coordinator> Start(int executors) {
    const fs::path real = fs::read_symlink("/proc/self/exe").replace_filename("podring-executor");
    Write("executor", "#!/bin/sh\ncd \"$(dirname \"$0\")/$4\" && exec '" + real.string() +
                          "' \"$@\" --host ::1 --port 0 2> ../log$4");
    fs::permissions(root_ / "executor", fs::perms::owner_all);
    for (int id = 0; id < executors; ++id) fs::create_directories(root_ / std::to_string(id));
    proto::ClusterSpec spec;
    spec.set_num_executors(executors);
    spec.set_min_executors(1);
    spec.set_executor_cores(1);
    spec.set_executor_timeout_seconds(10);
    return Coordinator::Start(NewLocalCluster(root_ / "executor", "test", spec.num_executors()),
                              spec, absl::Minutes(1), {})
        .value();
  }

  std::string Read(const std::string& name) const {
    return storage::ReadFile((root_ / name).native(), 1 << 30).value();
  }

  static void Add(proto::PlaceFiles& files, const std::string& path, const std::string& contents,
                  bool executable = false) {
    proto::PlaceFiles::File& file = *files.add_files();
    file.set_path(path);
    file.set_contents(contents);
    file.set_executable(executable);
  }
};

TEST_F(RemoteFilesTest, PlacesFilesOnEveryExecutor) {
  const std::string large(10 << 20, 'x');
  Write("precious", "precious");
  Write("0/large", "old");
  fs::create_symlink(root_ / "precious", root_ / "0/link");
  proto::PlaceFiles files;
  Add(files, "large", large);
  Add(files, "link", "");
  Add(files, "./a/b/caf\xe9", "script", /*executable=*/true);
  ASSERT_THAT(Start(2)->PlaceFiles(files), IsOk());

  for (const std::string folder : {"0/", "1/"}) {
    EXPECT_TRUE(Read(folder + "large") == large);
    EXPECT_EQ(Read(folder + "link"), "");
    EXPECT_EQ(Read(folder + "a/b/caf\xe9"), "script");
    EXPECT_EQ(access((root_ / folder / "a/b/caf\xe9").c_str(), X_OK), 0);
    EXPECT_NE(access((root_ / folder / "large").c_str(), X_OK), 0);
  }
  EXPECT_EQ(Read("precious"), "precious");
}

TEST_F(RemoteFilesTest, PlacesNothingIfAPathLeavesTheFolder) {
  fs::create_directory(root_ / "0");
  fs::create_directory_symlink(root_, root_ / "0/up");
  for (const std::string& path : std::vector<std::string>{root_ / "out",
                                                          "../out",
                                                          "a/../../out",
                                                          "up/out",
                                                          "up/new/out",
                                                          "",
                                                          ".",
                                                          "a/",
                                                          {"a\0b", 3}}) {
    proto::PlaceFiles files;
    Add(files, "harmless", "");
    Add(files, path, "");
    EXPECT_THAT(Start(1)->PlaceFiles(files),
                FailsWith(StatusCode::kInvalidArgument, "not a file within", ""))
        << path;
  }
  EXPECT_FALSE(fs::exists(root_ / "0/harmless"));
  EXPECT_THAT(Names(), testing::UnorderedElementsAre("0", "executor", "log0"));
}

TEST_F(RemoteFilesTest, NamesAFileThatCannotBePlaced) {
  Write("0/taken", "");
  proto::PlaceFiles files;
  Add(files, "taken/file", "");
  EXPECT_THAT(Start(1)->PlaceFiles(files),
              FailsWith(StatusCode::kInvalidArgument, "taken/file", "working folder"));
}

TEST_F(RemoteFilesTest, OneExecutorAloneWritesTheOutput) {
  const auto coordinator = Start(2);
  ASSERT_THAT(coordinator->CheckOutput("out", false), IsOk());
  EXPECT_TRUE(fs::is_empty(root_ / "0"));
  ASSERT_THAT(coordinator->WriteOutput("out", false,
                                       {.model = absl::Cord("model"),
                                        .optimizer = absl::Cord("moments"),
                                        .metrics = absl::Cord("metrics"),
                                        .summary = absl::Cord("summary")}),
              IsOk());
  EXPECT_TRUE(fs::is_empty(root_ / "1"));

  const auto occupied = FailsWith(StatusCode::kAlreadyExists, "out", "--overwrite");
  EXPECT_THAT(coordinator->CheckOutput("out", false), occupied);
  EXPECT_THAT(coordinator->WriteOutput("out", false, {}), occupied);
  EXPECT_THAT(coordinator->CheckOutput("out/summary.json/below", false),
              FailsWith(StatusCode::kInvalidArgument, "cannot write", "--output"));
  EXPECT_EQ(Read("0/out/model.safetensors"), "model");
  EXPECT_EQ(Read("0/out/optimizer.safetensors"), "moments");
  EXPECT_EQ(Read("0/out/metrics.jsonl"), "metrics");
  EXPECT_EQ(Read("0/out/summary.json"), "summary");

  EXPECT_THAT(coordinator->CheckOutput("out", true), IsOk());
  EXPECT_THAT(coordinator->WriteOutput("out", true, {.model = absl::Cord("newer")}), IsOk());
  EXPECT_EQ(Read("0/out/model.safetensors"), "newer");
}

TEST_F(RemoteFilesTest, AMissingDatasetIsNotFound) {
  proto::DataSpec absent;
  absent.set_uri("absent");
  EXPECT_THAT(Start(2)->LoadData(absent, {}), FailsWith(StatusCode::kNotFound, "absent", ""));
}

TEST_F(RemoteFilesTest, ProbesFoldersAndTheRing) {
  fs::create_directories(root_ / "1/volume");
  const auto coordinator = Start(3);
  const std::vector<proto::Probed> probed = coordinator->Probe({"volume", "/proc"}).value();
  ASSERT_EQ(probed.size(), 3);
  for (int rank = 0; rank < 3; ++rank) {
    const auto& folders = probed[rank].folders();
    ASSERT_EQ(folders.size(), 2);
    EXPECT_EQ(folders[0].list_error(), rank == 1 ? "" : "No such file or directory");
    EXPECT_EQ(folders[0].write_error().empty(), rank == 1);
    EXPECT_EQ(folders[1].list_error(), "");
    EXPECT_NE(folders[1].write_error(), "");
    EXPECT_EQ(probed[rank].uid(), geteuid());
    EXPECT_GT(probed[rank].latency_seconds(), 0);
    EXPECT_GT(probed[rank].bytes_per_second(), 0);
  }
  EXPECT_TRUE(fs::is_empty(root_ / "1/volume"));
  EXPECT_THAT(coordinator->Probe({}), IsOk());
}

TEST_F(RemoteFilesTest, ARingOfOneHasNoSpeed) {
  EXPECT_EQ(Start(1)->Probe({}).value().at(0).bytes_per_second(), 0);
}

}  // namespace
}  // namespace podring
