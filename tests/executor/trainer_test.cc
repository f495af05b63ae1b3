#include "executor/trainer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <stdexcept>

#include "executor/engine/isa.h"
#include "models/graph_builder.h"
#include "models/weights.h"
#include "models/zoo.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace podring {
namespace {

using testing::HasSubstr;

constexpr Shape kShape = {.channels = 1, .height = 16, .width = 16};
constexpr int kClasses = 4;

class TrainerTest : public testing::Test {
 protected:
  TrainerTest() {
    const RandomKey key(1, RandomUse::kShuffle);
    Samples samples;
    for (int i = 0; i < 50 * kShape.size(); ++i) samples.values.push_back(key.Child(i).bits());
    for (int i = 0; i < 50; ++i) samples.labels.push_back(i % kClasses);
    dataset_.train = HeldSplit({samples});
    proto::TrainingSpec& training = *fit_.mutable_training();
    training.set_replicas(2);
    training.set_epochs(2);
    training.set_batch_size(24);
    training.set_shuffle(true);
    training.mutable_optimizer()->set_learning_rate(0.01);
  }

  absl::StatusOr<std::unique_ptr<Trainer>> Create(const Model& model, Workers& workers,
                                                  int64_t memory_bytes = 1 << 30) {
    const std::vector<float> state = InitialWeights(model, 0).state;
    *fit_.mutable_graph() = model.graph();
    fit_.set_state(state.data(), state.size() * sizeof(float));
    return Trainer::Create(fit_, dataset_, {workers, BestIsa().value(), memory_bytes},
                           {.replicas = 2}, nullptr);
  }

  static std::vector<float> Train(Trainer& trainer) {
    for (int step = 0; step < trainer.schedule().steps(); ++step) {
      EXPECT_TRUE(trainer.Step(step).ok());
    }
    return {trainer.state().begin(), trainer.state().end()};
  }

  LoadedData dataset_ = {.shape = kShape, .classes = kClasses};
  proto::Fit fit_;
};

// It has no linear layer, because oneDNN allocates a list of its arguments in each call.
TEST_F(TrainerTest, AStepAllocatesNothing) {
  GraphBuilder g(kShape);
  int x = g.MaxPool(g.Relu(g.BatchNorm("bn", g.Conv("a", 0, 8, {.size = 3}))), {2, 2});
  x = g.Add(g.Conv("b", x, 8, {.size = 3, .padding = 1}), x);
  g.GlobalAveragePool(g.Conv("c", g.Dropout(x, 0.5), kClasses, {}));
  Workers workers({.parts = 2, .threads = 2});
  const int64_t at_start = allocations;
  const std::unique_ptr<Trainer> trainer = Create(*Model::Create(g.graph()), workers).value();
  const int64_t before = allocations;
  ASSERT_GT(before, at_start) << "allocations are not being counted";
  for (int step = 0; step < trainer->schedule().steps(); ++step) {
    ASSERT_TRUE(trainer->Step(step).ok());
  }
  EXPECT_EQ(allocations, before);
}

TEST_F(TrainerTest, FewerThreadsThanPartsGiveTheSameBits) {
  for (const auto engine : {proto::TrainingSpec::AUTO, proto::TrainingSpec::TORCH}) {
    fit_.mutable_training()->set_engine(engine);
    const Model model = ZooModel("cnn", kShape, kClasses).value();
    Workers one({.parts = 3, .threads = 1});
    Workers three({.parts = 3, .threads = 3, .spin = true});
    EXPECT_TRUE(Train(*Create(model, one).value()) == Train(*Create(model, three).value()));
  }
}

TEST_F(TrainerTest, AStepWithANanLossIsNamedAndNotCommitted) {
  fit_.mutable_training()->mutable_optimizer()->set_learning_rate(1e30);
  Workers workers({});
  const auto trainer = Create(ZooModel("mlp", kShape, kClasses).value(), workers).value();
  ASSERT_TRUE(trainer->Step(0).ok());
  const std::vector<float> before(trainer->state().begin(), trainer->state().end());
  EXPECT_THAT(trainer->Step(1).status().message(), HasSubstr("at step 2"));
  EXPECT_TRUE(std::ranges::equal(trainer->state(), before));
}

TEST_F(TrainerTest, RefusesAModelThatDoesNotFitItsMemory) {
  Workers workers({});
  const absl::Status status =
      Create(ZooModel("cnn", kShape, kClasses).value(), workers, 1 << 20).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  EXPECT_THAT(status.message(), HasSubstr("--executor-memory"));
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

TEST(Workers, RethrowOnceWhatTheirPartsThrow) {
  Workers workers({.parts = 3, .threads = 3});
  EXPECT_THROW(workers.Run([](int /*part*/) { throw std::runtime_error(""); }), std::runtime_error);
  EXPECT_NO_THROW(workers.Run([](int /*part*/) {}));
}

}  // namespace
}  // namespace podring
