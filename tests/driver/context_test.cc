// The public API, with real executors: what it offers beyond the command line.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "driver/clusters/launcher.h"
#include "podring/podring.h"
#include "storage/storage.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;

bool HasChildren() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

class ContextTest : public ScratchFolderTest {
 protected:
  void TearDown() override {
    EXPECT_FALSE(HasChildren());
    ScratchFolderTest::TearDown();
  }

  // Two classes of 2x2 images, with `samples` of them in each split.
  std::string WriteDataset(const std::string& name, char samples) {
    std::string images = {0, 0, 8, 3, 0, 0, 0, samples, 0, 0, 0, 2, 0, 0, 0, 2};
    std::string labels = {0, 0, 8, 1, 0, 0, 0, samples};
    for (int i = 0; i < samples; ++i) {
      images.append(4, static_cast<char>(i % 2 * 100));
      labels.push_back(static_cast<char>(i % 2));
    }
    for (const char* split : {"/train", "/t10k"}) {
      Write(name + split + "-images-idx3-ubyte", images);
      Write(name + split + "-labels-idx1-ubyte", labels);
    }
    return root_ / name;
  }

  // A shell script that stands in for podring-executor.
  std::string WriteExecutor(const std::string& body) {
    Write("executor", "#!/bin/sh\n" + body);
    fs::permissions(root_ / "executor", fs::perms::owner_all);
    return root_ / "executor";
  }

  FitOptions fit_{.data = WriteDataset("data", 4), .model = "mlp"};
};

TEST_F(ContextTest, StartsNothingForBadOptions) {
  Context context = Context::Create({.num_executors = 3}).value();
  fit_.replicas = 2;
  EXPECT_THAT(context.Fit(fit_), FailsWith(StatusCode::kInvalidArgument, "--replicas", ""));
  EXPECT_THAT(context.Fit({}), FailsWith(StatusCode::kInvalidArgument, "--data", ""));
  EXPECT_FALSE(HasChildren());
}

TEST_F(ContextTest, TakesAtMost1024Executors) {
  EXPECT_THAT(Context::Create({.num_executors = 1024}), IsOk());
  EXPECT_THAT(Context::Create({.num_executors = 1025}),
              FailsWith(StatusCode::kInvalidArgument, "--num-executors", "1024"));
}

TEST_F(ContextTest, KeepsItsExecutorsAndTheirDataBetweenCalls) {
  Context context = Context::Create().value();
  const TrainedModel first = context.Fit(fit_).value();
  fs::remove_all(fit_.data);
  const TrainedModel second = context.Fit(fit_).value();
  EXPECT_EQ(first.summary().loss, second.summary().loss);
  EXPECT_EQ(context.Evaluate(first).value().samples, 4);
}

TEST_F(ContextTest, ReadsItsDataAgainOnceTheFilesHaveChanged) {
  Context context = Context::Create({.num_executors = 1}).value();
  const TrainedModel first = context.Fit(fit_).value();
  WriteDataset("data", 6);
  EXPECT_EQ(context.Evaluate(first).value().samples, 4);
  EXPECT_EQ(context.Fit(fit_).value().summary().samples, 6);
}

TEST_F(ContextTest, TracesAModelAgainOnlyOnceItsCodeHasChanged) {
  // Each run of it leaves a folder in `runs`.
  Write("model.py", R"(import os, tempfile, torch, widths
tempfile.mkdtemp(dir=os.path.dirname(__file__) + "/runs")
def model_creator(config):
    layers = torch.nn.Linear(4, widths.HIDDEN), torch.nn.Linear(widths.HIDDEN, 2)
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)
)");
  Write("widths.py", "HIDDEN = 3\n");
  fs::create_directory(root_ / "runs");
  const auto runs = [&] { return std::distance(fs::directory_iterator(root_ / "runs"), {}); };
  fit_.model = root_ / "model.py";
  Context context = Context::Create({.num_executors = 1}).value();
  const double loss = context.Fit(fit_).value().summary().loss;
  EXPECT_EQ(context.Fit(fit_).value().summary().loss, loss);
  EXPECT_EQ(runs(), 1);
  Write("widths.py", "HIDDEN = 5\n");
  EXPECT_NE(context.Fit(fit_).value().summary().loss, loss);
  EXPECT_EQ(runs(), 2);
}

TEST_F(ContextTest, EvaluatesAModelFromAnotherContextOnOtherData) {
  const TrainedModel model = Context::Create({.num_executors = 1})->Fit(fit_).value();
  EXPECT_EQ(Context::Create()->Evaluate(model, {.data = WriteDataset("other", 7)}).value().samples,
            7);
}

TEST_F(ContextTest, RefusesToSaveAnEvaluationWithUnknownClasses) {
  Context context = Context::Create({.num_executors = 1}).value();
  const TrainedModel model = context.Fit(fit_).value();
  Evaluation evaluation = context.Evaluate(model).value();
  evaluation.confusion[{0, 2}] = 1;
  EXPECT_THAT(context.Save(model, {.output = root_ / "out", .evaluation = evaluation}),
              IsRefused("confusion"));
}

TEST_F(ContextTest, KubernetesOptionsReachThePods) {
  const Launcher launcher =
      Launcher::Create({.context = {.master = "k8s://https://127.0.0.1:1",
                                    .kubernetes = {.image = "mine:1",
                                                   .name_space = "team",
                                                   .pod_template = R"({"spec":{"nodeName":"a"}})",
                                                   .driver_host = "127.0.0.2"}}})
          .value();
  EXPECT_EQ(launcher.executor_template()["spec"]["containers"][0]["image"], "mine:1");
  EXPECT_EQ(launcher.executor_template()["spec"]["nodeName"], "a");
  EXPECT_EQ(launcher.options().deployment.access.name_space, "team");
  EXPECT_EQ(launcher.options().deployment.driver_host, "127.0.0.2");
}

TEST_F(ContextTest, ASavedNetworkLoadsWithOrWithoutItsDefinition) {
  fit_.network = [](Network& net, Network::Value x, int classes) {
    return net.Linear("out", net.Relu(net.Conv("conv", x, 3, {.size = 2})), classes);
  };
  Context context = Context::Create().value();
  const TrainedModel trained = context.Fit(fit_).value();
  const fs::path output = root_ / "out";
  ASSERT_THAT(context.Save(trained, {.output = output}), IsOk());
  const Predictions expected = context.Predict(trained).value();
  EXPECT_THAT(expected.dims, testing::ElementsAre(2));
  EXPECT_EQ(expected.values.size(), 8);

  for (const ModelOptions& options :
       {ModelOptions{.model = output},
        ModelOptions{.weights = output / "model.safetensors", .network = fit_.network}}) {
    const TrainedModel loaded = context.Load(options).value();
    EXPECT_EQ(context.Predict(loaded, {.data = fit_.data}).value().values, expected.values);
    EXPECT_THAT(context.Evaluate(loaded), IsRefused("--data"));
    EXPECT_THAT(context.Save(loaded, {.output = root_ / "again"}), IsRefused("Fit"));
  }
}

TEST_F(ContextTest, ExplainsANetworkThatCannotBeBuilt) {
  Context context = Context::Create({.num_executors = 1}).value();
  fit_.network = [](Network& net, Network::Value x, int classes) {
    return net.Conv("wide", x, classes, {.size = 3});
  };
  EXPECT_THAT(context.Fit(fit_), IsRefused("wide", "1x2x2"));
  fit_.network = [](Network& net, Network::Value x, int classes) {
    const Network::Value logits = net.Linear("fc", x, classes);
    net.Relu(logits);
    return logits;
  };
  EXPECT_THAT(context.Fit(fit_), IsRefused("never used"));
}

TEST_F(ContextTest, WorksAgainAfterAnErrorOrAnException) {
  Context context = Context::Create({.num_executors = 1}).value();
  EXPECT_THAT(context.Fit({.data = root_ / "missing"}),
              FailsWith(StatusCode::kNotFound, "missing", ""));
  FitOptions throwing = fit_;
  throwing.on_progress = [](const Progress&) { throw std::runtime_error("from the caller"); };
  EXPECT_THROW(context.Fit(throwing).IgnoreError(), std::runtime_error);
  EXPECT_THAT(context.Fit(fit_), IsOk());
}

TEST_F(ContextTest, StopRequestEndsTrainingAndTheExecutors) {
  std::stop_source stop;
  Context context = Context::Create({.stop = stop.get_token()}).value();
  fit_.epochs = 1'000'000;
  fit_.on_progress = [&](const Progress&) { stop.request_stop(); };
  EXPECT_THAT(context.Fit(fit_), FailsWith(StatusCode::kCancelled, "cancelled", ""));
  EXPECT_FALSE(HasChildren());
}

TEST_F(ContextTest, SaveReplacesNothingUnlessAsked) {
  Context context = Context::Create({.num_executors = 1}).value();
  const TrainedModel model = context.Fit(fit_).value();
  const fs::path summary = root_ / "summary.json";
  Write("summary.json", "old");

  EXPECT_THAT(context.Save(model, {.output = root_}),
              FailsWith(StatusCode::kAlreadyExists, "summary.json", "--overwrite"));
  EXPECT_THAT(storage::ReadFile(summary.native(), 1 << 20), IsOkAndHolds("old"));
  EXPECT_FALSE(fs::exists(root_ / "model.safetensors"));

  EXPECT_THAT(context.Save(model, {.output = root_, .overwrite = true}), IsOk());
  EXPECT_THAT(storage::ReadFile(summary.native(), 1 << 20).value(),
              testing::HasSubstr(R"("test_accuracy": null)"));
}

TEST_F(ContextTest, NamesAMissingExecutorProgram) {
  EXPECT_THAT(Context::Create({.executor_program = root_ / "absent"})->Fit(fit_),
              FailsWith(StatusCode::kFailedPrecondition, "absent", ""));
}

TEST_F(ContextTest, ReportsAnExecutorThatExitsAtOnce) {
  EXPECT_THAT(Context::Create({.executor_program = WriteExecutor("exit 7")})->Fit(fit_),
              FailsWith(StatusCode::kUnavailable, "exited with status 7", ""));
}

TEST_F(ContextTest, StartsNoExecutorIfTheLimitOnFilesIsTooLowForAll) {
  const std::string program = WriteExecutor("exec touch '" + (root_ / "started").native() + "'");
  // A hard limit cannot be raised again, so a process of its own lowers it.
  const auto refuse = [&] {
    const rlimit files = {.rlim_cur = 64, .rlim_max = 64};
    setrlimit(RLIMIT_NOFILE, &files);
    const absl::Status status =
        Context::Create({.num_executors = 40, .executor_program = program})->Fit(fit_).status();
    std::cerr << status;
    const bool started = fs::exists(root_ / "started");
    fs::remove_all(root_);
    std::_Exit(started ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(refuse(), testing::ExitedWithCode(0), "INVALID_ARGUMENT.*ulimit");
}

TEST_F(ContextTest, KillsAnExecutorThatNeverAttaches) {
  Context context = Context::Create({.executor_program = WriteExecutor("exec sleep 600"),
                                     .startup_timeout = std::chrono::milliseconds(50)})
                        .value();
  EXPECT_THAT(context.Fit(fit_), FailsWith(StatusCode::kDeadlineExceeded, "executor 0", "in time"));
  EXPECT_FALSE(HasChildren());
}

}  // namespace
}  // namespace podring
