#include "executor/training/train_step.h"

#include <absl/status/status_macros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>
#include <new>
#include <set>
#include <stdexcept>

#include "common/os/limits.h"
#include "executor/engine/isa.h"
#include "executor/host/scheduling.h"
#include "executor/recovery/training_loop.h"
#include "executor/training/evaluate.h"
#include "executor/training/explain.h"
#include "executor/training/model_trainer.h"
#include "models/graph/builder.h"
#include "models/graph/weights.h"
#include "models/zoo/zoo.h"
#include "tests/data/loading.h"
#include "tests/models/floats.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
// The address sanitizer's own version of this one would not match the delete below.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace podring {
namespace {

using testing::HasSubstr;

constexpr Shape kShape = {.channels = 1, .height = 16, .width = 16};
constexpr int kClasses = 4;

class TrainStepTest : public testing::Test, ExecutorEnv {
 protected:
  TrainStepTest() {
    const RandomKey key(1, RandomUse::kShuffle);
    for (int i = 0; i < 50 * kShape.size(); ++i) samples_.values.push_back(key.Child(i).bits());
    for (int i = 0; i < 50; ++i) samples_.labels.push_back(i % kClasses);
    dataset_.train = HeldSplit({samples_.ToBatch()});
    dataset_.test = HeldSplit({samples_.ToBatch()});
    training().set_replicas(2);
    training().set_epochs(2);
    training().set_batch_size(24);
    training().set_shuffle(true);
    training().mutable_optimizer()->set_learning_rate(0.01);
  }

  void Use(const Model& model) {
    *fit_.mutable_graph() = model.graph();
    fit_.set_state(InitialWeights(model, 0).state);
  }

  void UseZoo(const std::string& name, int outputs = kClasses) {
    Use(ZooModel(name, kShape, outputs).value());
  }

  static Resources With(Workers& workers) { return {workers, BestIsa().value(), 1 << 30}; }

  std::unique_ptr<TrainStep> CreateTrainStep(Workers& workers) {
    workspace_ = Workspace::Create(fit_.graph(), fit_.training(), dataset_, With(workers)).value();
    auto train_step = TrainStep::Create(*workspace_).value();
    train_step->Place({.placement = {.replicas = 2}});
    EXPECT_TRUE(workspace_->Load(fit_.state()).ok());
    return train_step;
  }

  absl::StatusOr<proto::Fitted> Train(const Resources& resources) {
    validations_.clear();
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Trainer> trainer,
                          NewModelTrainer(fit_, dataset_, resources));
    TrainingLoop loop(fit_, /*executor=*/0, std::move(trainer), /*store=*/nullptr, *this);
    ABSL_ASSIGN_OR_RETURN(const proto::Report report,
                          loop.Continue({}, {.placement = {.replicas = 2}}));
    proto::Fitted fitted = report.fitted();
    fitted.set_state(fitted.state().Subcord(0, fit_.state().size()));  // Without the optimizer's.
    return fitted;
  }
  absl::StatusOr<proto::Fitted> Train() { return Train(With(workers_)); }

  proto::Evaluate Evaluation() const {
    proto::Evaluate command;
    *command.mutable_graph() = fit_.graph();
    *command.mutable_training() = fit_.training();
    return command;
  }

  // The training samples under other labels, so that learning them makes the score worse.
  void ValidateOnWrongLabels() {
    for (int32_t& label : samples_.labels) label = (label + 1) % kClasses;
    dataset_.validation = HeldSplit({samples_.ToBatch()});
    dataset_.test = HeldSplit({samples_.ToBatch()});
  }

  proto::TrainingSpec& training() { return *fit_.mutable_training(); }

  Samples samples_;
  LoadedData dataset_ = DataOf(kShape, DType::kUInt8, kClasses);
  proto::Fit fit_;
  Workers workers_{{}};
  std::unique_ptr<Workspace> workspace_;
  std::vector<proto::Totals> validations_;
  int64_t steps_ = 0;

 private:
  absl::Time Now() override { return absl::UnixEpoch(); }
  void Send(proto::Report report) override {
    if (!report.has_progress_report()) return;
    steps_ = report.progress_report().steps();
    if (report.progress_report().has_validation())
      validations_.push_back(report.progress_report().validation());
  }
  bool CommandWaits() override { return false; }
  absl::StatusOr<std::unique_ptr<Port>> OpenPort(int64_t /*generation*/,
                                                 bool /*shared_memory*/) override {
    return absl::UnimplementedError("a ring of one has no port");
  }
  bool TakeHostShare(int /*rank*/, int /*executors*/) override { return false; }
};

// It has no linear layer, because oneDNN allocates a list of its arguments in each call.
TEST_F(TrainStepTest, AStepAllocatesNothing) {
  GraphBuilder g(kShape);
  int x = g.MaxPool(g.Relu(g.BatchNorm("bn", g.Conv("a", GraphBuilder::kInput, 8, {.size = 3}))),
                    {2, 2});
  x = g.Add(g.Conv("b", x, 8, {.size = 3, .padding = 1}), x);
  x = g.GlobalAveragePool(g.Conv("c", g.Dropout(x, 0.5), kClasses, {}));
  Workers workers({.parts = 2, .threads = 2});
  Use(g.Finish(x).value());
  training().set_max_gradient_norm(0.1);
  training().mutable_augmentation()->set_crop_padding(2);
  const int64_t at_start = allocations;
  const std::unique_ptr<TrainStep> train_step = CreateTrainStep(workers);
  const int64_t before = allocations;
  ASSERT_GT(before, at_start) << "allocations are not being counted";
  for (int step = 0; step < train_step->epoch_plan().steps(); ++step) {
    ASSERT_TRUE(train_step->Step(step).ok());
  }
  EXPECT_EQ(allocations, before);
}

TEST_F(TrainStepTest, FewerThreadsThanPartsGiveTheSameBits) {
  UseZoo("cnn");
  training().set_max_gradient_norm(0.1);
  for (const auto engine : {proto::TrainingSpec::AUTO, proto::TrainingSpec::TORCH}) {
    training().set_engine(engine);
    Workers one({.parts = 3, .threads = 1});
    Workers three({.parts = 3, .threads = 3, .spin = true});
    EXPECT_TRUE(Train(With(one)).value().state() == Train(With(three)).value().state());
  }
}

TEST_F(TrainStepTest, LibrariesLeaveEachThreadOnItsCpus) {
  UseZoo("cnn");
  const std::vector<int> cpus = AllowedCpus();
  ASSERT_GE(cpus.size(), 2);
  for (const auto engine : {proto::TrainingSpec::AUTO, proto::TrainingSpec::TORCH}) {
    training().set_engine(engine);
    Workers workers({.parts = 2, .threads = 2, .cpus = cpus});
    EXPECT_TRUE(Train(With(workers)).ok());
    workers.Run([&](int part) { EXPECT_EQ(AllowedCpus(), ShareOfCpus(cpus, part, 2)); });
    ConfineThread(cpus);
  }
}

TEST_F(TrainStepTest, AStepWithANanLossIsNamedAndNotCommitted) {
  UseZoo("mlp");
  training().mutable_optimizer()->set_learning_rate(1e30);
  const auto train_step = CreateTrainStep(workers_);
  ASSERT_TRUE(train_step->Step(0).ok());
  const std::vector<float> before(workspace_->state().begin(), workspace_->state().end());
  EXPECT_THAT(train_step->Step(1).status().message(), HasSubstr("at step 2"));
  EXPECT_TRUE(std::ranges::equal(workspace_->state(), before));
}

TEST_F(TrainStepTest, AnInfiniteConstantIsNoDivergence) {
  proto::Graph graph = ZooModel("mlp", kShape, kClasses).value().graph();
  proto::Variable& mask = *graph.add_variables();
  mask.set_name("mask");
  mask.set_kind(proto::Variable::FIXED);
  mask.set_dtype("F32");
  const Model model = Model::Create(graph).value();
  Use(model);
  std::vector<float> state = FloatsOf(fit_.state());
  state[model.Find("mask")->range.begin] = -std::numeric_limits<float>::infinity();
  fit_.set_state(CordOf(state));
  EXPECT_TRUE(Train().ok());
}

TEST_F(TrainStepTest, ABatchWithoutWeightHasNoLossAndNoGradient) {
  UseZoo("mlp");
  for (int c = 0; c < kClasses; ++c) training().mutable_loss()->add_class_weights(0);
  EXPECT_TRUE(Train().value().state() == fit_.state());
}

TEST_F(TrainStepTest, RefusesWhatItCannotHonour) {
  const auto refuses = [&](std::string_view cause, const absl::Status& status) {
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_THAT(status.message(), HasSubstr(cause));
  };
  proto::LossSpec& loss = *training().mutable_loss();
  UseZoo("cnn");
  refuses("--executor-memory", Train({workers_, BestIsa().value(), 1 << 20}).status());
  UseZoo("mlp", kClasses - 1);
  refuses("for 3 classes, but the data has 4", Train().status());
  UseZoo("mlp");
  loss.add_class_weights(1);
  refuses("--class-weights has 1", Train().status());
  loss.Clear();
  loss.set_kind(proto::LossSpec::MODEL);
  refuses("no loss of its own", Train().status());
  loss.set_kind(proto::LossSpec::BCE);
  refuses("bce-with-logits", Train().status());
  loss.set_target(proto::LossSpec::INPUT);
  refuses("of size 4, but each input is of size 256", Train().status());
  UseZoo("mlp", 256);
  refuses("--normalize 0/1", Train().status());
  training().mutable_selection()->set_keep_best(true);
  refuses("--validation-split", Train().status());
  ValidateOnWrongLabels();
  refuses("has no accuracy", Train().status());
}

TEST_F(TrainStepTest, ValidationLeavesTrainingAsItWas) {
  UseZoo("cnn");
  const absl::Cord without = Train().value().state();
  ValidateOnWrongLabels();
  EXPECT_TRUE(Train().value().state() == without);
  ASSERT_EQ(validations_.size(), 2);

  const proto::Tally last =
      Evaluate(Evaluation(), without, dataset_, With(workers_), {.end = 2}).value();
  EXPECT_EQ(validations_[1].samples(), 50);
  int64_t correct = 0;
  double loss_sum = 0;
  for (const proto::Tally::Share& share : last.shares()) {
    correct += share.totals().correct();
    loss_sum += share.totals().loss_sum();
  }
  EXPECT_EQ(validations_[1].correct(), correct);
  EXPECT_NEAR(validations_[1].loss_sum(), loss_sum, 1e-6 * loss_sum);
}

TEST_F(TrainStepTest, StopsAfterItsPatienceAndKeepsTheBestEpoch) {
  UseZoo("cnn");
  ValidateOnWrongLabels();
  training().set_epochs(30);
  proto::Selection& selection = *training().mutable_selection();
  selection.set_monitor(proto::Metric::LOSS);
  selection.set_keep_best(true);
  selection.set_patience(3);
  const proto::Fitted stopped = Train().value();
  const int64_t best =
      std::ranges::min_element(validations_, {}, &proto::Totals::loss_sum) - validations_.begin();
  constexpr int kStepsPerEpoch = 3;
  EXPECT_EQ(stopped.state_steps(), (best + 1) * kStepsPerEpoch);
  EXPECT_EQ(steps_, (best + 1 + 3) * kStepsPerEpoch);

  selection.Clear();
  training().set_max_steps(stopped.state_steps());
  EXPECT_TRUE(Train().value().state() == stopped.state());
}

TEST_F(TrainStepTest, AnEpochThatIsCutShortCanBeTheBest) {
  UseZoo("mlp");
  dataset_.validation = HeldSplit({samples_.ToBatch()});
  training().set_max_steps(5);
  training().mutable_selection()->set_monitor(proto::Metric::LOSS);
  training().mutable_selection()->set_keep_best(true);
  EXPECT_EQ(Train().value().state_steps(), 5);
}

TEST_F(TrainStepTest, PredictionsAreInOrderAndGiveTheConfusion) {
  UseZoo("mlp");
  training().mutable_optimizer()->set_learning_rate(0.1);
  proto::Predict command;
  const absl::Cord weights = Train().value().state();
  *command.mutable_model() = Evaluation();
  std::string bytes;
  for (const Range run : {Range{0, 1}, Range{1, 50}}) {
    command.set_first(run.begin);
    command.set_samples(run.size());
    for (const Range hosted : {Range{0, 1}, Range{1, 2}}) {
      bytes += Predict(command, weights, dataset_, With(workers_), hosted).value().values();
    }
  }
  std::array<std::array<float, kClasses>, 50> scores{};
  ASSERT_EQ(bytes.size(), sizeof(scores));
  std::memcpy(scores.data(), bytes.data(), bytes.size());

  std::map<std::pair<int64_t, int64_t>, int64_t> expected;
  for (int i = 0; i < 50; ++i) {
    ++expected[{samples_.labels[i], std::ranges::max_element(scores[i]) - scores[i].begin()}];
  }
  ASSERT_GT(expected.size(), kClasses) << "the check is too loose";
  const proto::Tally evaluated =
      Evaluate(command.model(), weights, dataset_, With(workers_), {.end = 2}).value();
  decltype(expected) reported;
  for (const auto& cell : evaluated.confusion()) {
    reported[{cell.label(), cell.predicted()}] = cell.samples();
  }
  EXPECT_EQ(reported, expected);
}

TEST_F(TrainStepTest, ExplainsEachStageWhateverTheRate) {
  UseZoo("lenet");
  training().mutable_optimizer()->set_learning_rate(1e30);
  proto::Explain command;
  *command.mutable_fit() = fit_;
  const proto::Explained explained = Explain(command, With(workers_)).value();
  std::string layers;
  for (const proto::Explained::Stage& stage : explained.stages()) {
    layers += stage.layers() + ";";
    EXPECT_FALSE(stage.kernel().empty());
    EXPECT_GT(stage.forward_seconds() + stage.backward_seconds(), 0) << stage.layers();
  }
  EXPECT_THAT(layers,
              testing::MatchesRegex(R"(\(batch\);\(layout\);conv1.*fc3;\(loss\);\(optimizer\);)"));
}

TEST(Workers, RunEveryPartOnAllTheirThreads) {
  Workers workers({.parts = 5, .threads = 3});
  std::mutex mutex;
  std::multiset<int> parts;
  std::set<std::thread::id> threads;
  workers.Run([&](int part) {
    const std::scoped_lock lock(mutex);
    parts.insert(part);
    threads.insert(std::this_thread::get_id());
  });
  EXPECT_THAT(parts, testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(threads.size(), 3);
}

TEST(Workers, GoOnWithOtherThreads) {
  Workers workers({.parts = 4, .threads = 3});
  for (const int threads : {1, 4, 2}) {
    workers.Rearrange({.parts = 4, .threads = threads});
    std::array<std::thread::id, 4> ids;
    workers.Run([&](int part) { ids[part] = std::this_thread::get_id(); });
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), threads);
  }
}

TEST(Workers, RethrowOnceWhatTheirPartsThrow) {
  Workers workers({.parts = 3, .threads = 3});
  EXPECT_THROW(workers.Run([](int /*part*/) { throw std::runtime_error(""); }), std::runtime_error);
  EXPECT_NO_THROW(workers.Run([](int /*part*/) {}));
}

}  // namespace
}  // namespace podring
