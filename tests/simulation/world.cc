#include "tests/simulation/world.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "tests/simulation/attempt.h"
#include "tests/simulation/toy_trainer.h"

namespace podring::simulation {
namespace {

constexpr absl::Duration kTimeLimit = absl::Hours(3);

class SimulatedStore final : public CheckpointStore {
 public:
  SimulatedStore(World& world, std::function<bool()> writer_lives,
                 std::function<void(absl::Duration)> sleep)
      : world_(world), writer_lives_(std::move(writer_lives)), sleep_(std::move(sleep)) {}

  void Put(int64_t steps, MakeFile make_file) override {
    std::string file(make_file().value());
    if (world_.quiet != nullptr && writer_lives_()) Check(steps, file);
    written_ = std::max(written_, world_.scheduler.now() + world_.dice.Seconds(0.001, 1));
    world_.scheduler.At(written_,
                        [&world = world_, lives = writer_lives_, steps, file = std::move(file)] {
                          if (lives()) world.checkpoints[steps] = file;
                        });
  }

  absl::Status Flush() override {
    sleep_(written_ + absl::Nanoseconds(1) - world_.scheduler.now());
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Cord> Newest() override {
    Flush().IgnoreError();
    return absl::Cord(world_.checkpoints.empty() ? "" : world_.checkpoints.rbegin()->second);
  }

 private:
  void Check(int64_t steps, const std::string& file) {
    constexpr size_t kStateBytes = sizeof(float) * 2 * ToyTrainer::kWeights;
    const absl::StatusOr<Checkpoint> checkpoint = DecodeCheckpoint(absl::Cord(file));
    const auto quiet = world_.quiet->states.find(steps);
    if (!checkpoint.ok() || quiet == world_.quiet->states.end() ||
        quiet->second != Crc32cOf(checkpoint->arrays.Subcord(0, kStateBytes))) {
      world_.Violate(absl::StrCat("the checkpoint of step ", steps, " is not the quiet run's"));
    }
  }

  World& world_;
  const std::function<bool()> writer_lives_;
  const std::function<void(absl::Duration)> sleep_;
  absl::Time written_;
};

}  // namespace

std::unique_ptr<CheckpointStore> NewSimulatedStore(World& world, std::function<bool()> writer_lives,
                                                   std::function<void(absl::Duration)> sleep) {
  return std::make_unique<SimulatedStore>(world, std::move(writer_lives), std::move(sleep));
}

History Simulate(const Scenario& scenario, const History* quiet) {
  World world = {.scenario = scenario,
                 .quiet = quiet,
                 .dice = Dice(~scenario.seed),
                 .faults_left = scenario.fault_budget};
  std::deque<Attempt> attempts;
  bool abandoned = false;
  Scheduler::Task* driver = nullptr;
  driver = &world.scheduler.Spawn([&] {
    do {
      world.history.result = attempts.emplace_back(world).Drive(*driver);
      attempts.back().Stop();
    } while (!world.history.result.ok() && attempts.back().was_interrupted() && !abandoned);
  });
  if (!world.scheduler.Run(absl::UnixEpoch() + kTimeLimit)) {
    world.Violate("the job never ends");
    abandoned = true;
    world.faults_left = 0;
    attempts.back().Abandon();
    world.scheduler.Run(absl::InfiniteFuture());
  }
  return std::move(world.history);
}

}  // namespace podring::simulation
