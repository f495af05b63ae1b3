#include "driver/bench/suite.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/isa_name.h"
#include "common/os/steady_clock.h"
#include "common/range.h"
#include "common/text/flag_checks.h"
#include "driver/bench/trial.h"
#include "driver/job/job_spec.h"
#include "models/graph/operations.h"
#include "storage/uri.h"

namespace podring::bench {
namespace {

constexpr std::array<int64_t, 9> kExchangeBytes = {4,       1 << 10, 16 << 10, 64 << 10, 256 << 10,
                                                   1 << 20, 4 << 20, 16 << 20, 64 << 20};
// The time that the accuracy has to reach its target, as a multiple of --seconds.
constexpr double kAccuracyPatience = 30;
constexpr int64_t kMostCurvePoints = 100;

// Passes over the dataset, each at the pace of its slowest executor.
class Passes {
 public:
  void Add(const std::vector<proto::Measured>& answers) {
    const proto::Measured::Read& slowest =
        std::ranges::max_element(answers, {}, [](const proto::Measured& answer) {
          return answer.read().seconds();
        })->read();
    bytes_per_second_.push_back(slowest.file_bytes() / slowest.seconds());
    samples_per_second_.push_back(slowest.samples() / slowest.seconds());
    // Executors on one host fetch each page once between them.
    int64_t uncached = 0;
    for (const proto::Measured& answer : answers) uncached += answer.read().uncached_bytes();
    if (uncached < 0.9 * slowest.file_bytes()) all_uncached_ = false;
  }

  bool all_uncached() const { return all_uncached_; }
  Reading::Rate rate() const {
    return {.bytes_per_second = Spread::Of(bytes_per_second_),
            .samples_per_second = Spread::Of(samples_per_second_)};
  }

 private:
  std::vector<double> bytes_per_second_;
  std::vector<double> samples_per_second_;
  bool all_uncached_ = true;
};

// One model at one batch size on some executors, over the rounds.
class Cell {
 public:
  Cell(const FitRequest& model, const Trial& trial) : model_(model), trial_(trial) {}

  absl::Status Measure(Coordinator& coordinator, double seconds) {
    if (rates_.empty()) {
      ABSL_ASSIGN_OR_RETURN(trial_.steps, StepsLasting(coordinator, model_, trial_, seconds));
    }
    ABSL_ASSIGN_OR_RETURN(const TrialRecord record, RunTrial(coordinator, model_, trial_));
    const Progress& first = record.history.front();
    const Progress& last = record.history.back();
    rates_.push_back((last.samples - first.samples) / (last.seconds - first.seconds));
    const proto::StepTimes& times = record.trained.times;
    const std::array sums = {times.data(), times.compute(), times.communication(), times.waiting()};
    for (int phase = 0; phase < kPhases; ++phase) {
      phases_[phase].push_back(sums[phase] / times.steps());
    }
    operations_ = TrainingOperations(record.model);
    uncounted_ = HasUncountedProducts(record.model);
    return absl::OkStatus();
  }

  Throughput Result() const {
    Throughput run = {.model = model_.spec.model(),
                      .batch_size = trial_.batch_size,
                      .executors = trial_.executors,
                      .operations = operations_,
                      .uncounted = uncounted_,
                      .samples_per_second = Spread::Of(rates_)};
    for (int phase = 0; phase < kPhases; ++phase) {
      run.step_seconds[phase] = Spread::Of(phases_[phase]).median;
    }
    return run;
  }

 private:
  const FitRequest& model_;
  Trial trial_;
  int64_t operations_ = 0;
  bool uncounted_ = false;
  std::vector<double> rates_;
  std::array<std::vector<double>, kPhases> phases_;
};

// Up to the first epoch that reaches the target.
std::vector<Convergence::Epoch> CurveOf(const TrialRecord& record, double target) {
  std::vector<Convergence::Epoch> curve;
  for (size_t i = 0; i < record.history.size(); ++i) {
    const Progress& progress = record.history[i];
    if (progress.validation.samples == 0) continue;
    curve.push_back({.number = progress.epoch,
                     .seconds = record.wall_seconds[i],
                     .accuracy = progress.validation.accuracy});
    if (progress.validation.accuracy >= target) break;
  }
  const int64_t epochs = std::ssize(curve);
  std::erase_if(curve, [&](const Convergence::Epoch& epoch) {
    return (epochs - epoch.number) % CeilDiv(epochs, kMostCurvePoints) != 0;
  });
  return curve;
}

class Suite {
 public:
  Suite(Coordinator& coordinator, const SuiteRequest& request)
      : coordinator_(coordinator),
        request_(request),
        options_(request.options),
        executors_(request.context.num_executors) {}

  absl::StatusOr<Results> Run() && {
    ABSL_RETURN_IF_ERROR(Begin());
    // All-reduce comes last, since from then on a lost executor is not replaced.
    for (const auto& [part, measure] : {std::pair(Part::kRead, &Suite::MeasureReading),
                                        std::pair(Part::kPeak, &Suite::MeasurePeakAndTraining),
                                        std::pair(Part::kAccuracy, &Suite::MeasureAccuracy),
                                        std::pair(Part::kRecovery, &Suite::MeasureRecovery),
                                        std::pair(Part::kAllReduce, &Suite::MeasureAllReduce)}) {
      if (!options_.parts.contains(part)) continue;
      ABSL_RETURN_IF_ERROR(coordinator_.AwaitAll());
      ABSL_RETURN_IF_ERROR((this->*measure)());
    }
    return std::move(results_);
  }

 private:
  int fewest_executors() const { return options_.parts.contains(Part::kScaling) ? 1 : executors_; }

  Trial FirstTrial() const {
    return {.executors = executors_, .batch_size = options_.batch_sizes.front()};
  }

  // A few steps of each model warm the executors up, and refuse at once one that does not fit.
  absl::Status Begin() {
    ABSL_RETURN_IF_ERROR(coordinator_.AwaitAll());
    const std::set<std::string> cpus = coordinator_.cpus();
    results_.setting = {
        .data = request_.reading.uri(),
        .cpus = {cpus.begin(), cpus.end()},
        .isa = IsaName(coordinator_.PinIsa()),
        .executors = executors_,
        .threads = coordinator_.threads(),
        .shared_memory = coordinator_.shares_memory(),
        .bf16 = options_.fit.precision == FitOptions::Precision::kBf16,
        .bf16_on_the_wire = options_.fit.wire_precision == FitOptions::Precision::kBf16,
        .rounds = options_.rounds};
    const Trial largest = {.executors = fewest_executors(),
                           .batch_size = std::ranges::max(options_.batch_sizes)};
    for (const FitRequest& model : request_.models) {
      if (options_.parts.contains(Part::kTraining)) {
        ABSL_RETURN_IF_ERROR(RunTrial(coordinator_, model, largest).status());
      }
      ABSL_ASSIGN_OR_RETURN(const TrialRecord record, RunTrial(coordinator_, model, FirstTrial()));
      results_.setting.streamed = record.data.streamed();
    }
    return absl::OkStatus();
  }

  absl::Status MeasureReading() {
    proto::Measure read;
    *read.mutable_read() = request_.reading;
    proto::Measure evict;
    evict.mutable_evict();
    // It finds the files to evict.
    ABSL_RETURN_IF_ERROR(coordinator_.Measure(read).status());
    spdlog::info("timing reads of {}", request_.reading.uri());
    Passes cold;
    Passes warm;
    for (int round = 0; round < options_.rounds; ++round) {
      ABSL_RETURN_IF_ERROR(coordinator_.Measure(evict).status());
      for (Passes* passes : {&cold, &warm}) {
        ABSL_ASSIGN_OR_RETURN(const std::vector<proto::Measured> answers,
                              coordinator_.Measure(read));
        passes->Add(answers);
      }
    }
    using Cache = Reading::Cache;
    const Cache local = cold.all_uncached() ? Cache::kEvicted : Cache::kUnconfirmed;
    results_.read = {.cache = storage::IsRemote(request_.reading.uri()) ? Cache::kOnServer : local,
                     .cold = cold.rate(),
                     .warm = warm.rate()};
    return absl::OkStatus();
  }

  // With all executors at work, as in training. An interruption can only lower a try.
  absl::StatusOr<double> MeasurePeak() {
    constexpr int kTries = 5;
    proto::Measure peak;
    peak.mutable_peak();
    double best = 0;
    for (int i = 0; i < kTries; ++i) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<proto::Measured> answers, coordinator_.Measure(peak));
      double sum = 0;
      for (const proto::Measured& answer : answers) sum += answer.peak_flops();
      best = std::max(best, sum / answers.size());
    }
    return best;
  }

  std::vector<Cell> PlanCells() const {
    std::vector<Cell> cells;
    if (!options_.parts.contains(Part::kTraining)) return cells;
    for (const FitRequest& model : request_.models) {
      for (const int batch_size : options_.batch_sizes) {
        for (int executors = fewest_executors(); executors < 2 * executors_; executors *= 2) {
          cells.emplace_back(
              model, Trial{.executors = std::min(executors, executors_), .batch_size = batch_size});
        }
      }
    }
    return cells;
  }

  // Each round takes every figure once, so that a slow spell of the machine falls on all alike.
  absl::Status MeasurePeakAndTraining() {
    std::vector<Cell> cells = PlanCells();
    std::vector<double> peaks;
    for (int round = 1; round <= options_.rounds; ++round) {
      if (!cells.empty()) spdlog::info("timing training, round {} of {}", round, options_.rounds);
      ABSL_ASSIGN_OR_RETURN(peaks.emplace_back(), MeasurePeak());
      for (Cell& cell : cells) {
        ABSL_RETURN_IF_ERROR(cell.Measure(coordinator_, options_.seconds));
      }
    }
    results_.peak_flops = Spread::Of(peaks);
    for (const Cell& cell : cells) results_.training.push_back(cell.Result());
    return absl::OkStatus();
  }

  absl::Status MeasureAccuracy() {
    spdlog::info("timing the way to {:g}% test accuracy", 100 * options_.target_accuracy);
    const FitRequest& model = request_.models.front();
    Trial trial = FirstTrial();
    ABSL_ASSIGN_OR_RETURN(const int64_t most, StepsLasting(coordinator_, model, trial,
                                                           kAccuracyPatience * options_.seconds));
    trial.scored = true;
    trial.steps = CeilDiv(most, 16);
    Convergence run = {.model = model.spec.model(),
                       .batch_size = trial.batch_size,
                       .target = options_.target_accuracy};
    std::vector<double> seconds;
    // Every round takes the same steps, so the first that is long enough gives the others' length.
    while (std::ssize(seconds) < options_.rounds) {
      ABSL_ASSIGN_OR_RETURN(const TrialRecord record, RunTrial(coordinator_, model, trial));
      if (record.history.empty()) return Skip("Time to accuracy", "a test split with classes");
      run.curve = CurveOf(record, run.target);
      if (!run.curve.empty() && run.curve.back().accuracy >= run.target) {
        seconds.push_back(run.curve.back().seconds);
        trial.steps =
            run.curve.back().number * CeilDiv(record.data.train_samples(), trial.batch_size);
      } else if (trial.steps < most) {
        trial.steps = std::min(4 * trial.steps, most);
      } else {
        break;
      }
    }
    if (run.curve.empty()) return Skip("Time to accuracy", "enough --seconds for an epoch");
    if (std::ssize(seconds) == options_.rounds) run.seconds = Spread::Of(seconds);
    results_.accuracy = std::move(run);
    return absl::OkStatus();
  }

  absl::Status MeasureRecovery() {
    if (executors_ == 1) return Skip("Recovery", "two executors or more");
    spdlog::info("timing recovery, for which each round kills an executor");
    const FitRequest& model = request_.models.front();
    Trial trial = FirstTrial();
    // Progress is heard ten times a second.
    ABSL_ASSIGN_OR_RETURN(
        trial.steps, StepsLasting(coordinator_, model, trial, std::max(options_.seconds, 0.5)));
    trial.drill = true;
    std::vector<double> pauses;
    std::vector<double> replacements;
    for (int round = 0; round < options_.rounds; ++round) {
      ABSL_ASSIGN_OR_RETURN(const TrialRecord record, RunTrial(coordinator_, model, trial));
      if (!record.recovered) return Skip("Recovery", "training that lasts until the kill");
      ABSL_RETURN_IF_ERROR(coordinator_.AwaitAll());
      pauses.push_back(absl::ToDoubleSeconds(*record.recovered - *record.killed));
      replacements.push_back(
          absl::ToDoubleSeconds(record.replaced.value_or(SteadyNow()) - *record.killed));
    }
    results_.recovery = {.model = model.spec.model(),
                         .pause_seconds = Spread::Of(pauses),
                         .replacement_seconds = Spread::Of(replacements)};
    return absl::OkStatus();
  }

  absl::Status MeasureAllReduce() {
    if (executors_ == 1) return Skip("All-reduce", "two executors or more");
    spdlog::info("timing all-reduce");
    std::array<std::vector<double>, kExchangeBytes.size()> seconds;
    for (int round = 0; round < options_.rounds; ++round) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<proto::Measured> answers,
                            coordinator_.TimeAllReduces(kExchangeBytes));
      for (int size = 0; size < std::ssize(seconds); ++size) {
        double& slowest = seconds[size].emplace_back();
        for (const proto::Measured& answer : answers) {
          slowest = std::max(slowest, answer.all_reduce_seconds(size));
        }
      }
    }
    for (size_t size = 0; size < seconds.size(); ++size) {
      results_.all_reduce.push_back(
          {.bytes = kExchangeBytes[size], .seconds = Spread::Of(seconds[size])});
    }
    return absl::OkStatus();
  }

  absl::Status Skip(std::string_view part, std::string_view need) {
    results_.notes.push_back(absl::StrCat(part, " was not measured: it needs ", need, "."));
    return absl::OkStatus();
  }

  Coordinator& coordinator_;
  const SuiteRequest& request_;
  const SuiteOptions& options_;
  const int executors_;
  Results results_;
};

}  // namespace

absl::StatusOr<SuiteRequest> MakeSuiteRequest(const Launcher& launcher, SuiteOptions options) {
  ABSL_RETURN_IF_ERROR(CheckRange("--rounds", options.rounds, 1, 1000));
  ABSL_RETURN_IF_ERROR(CheckRange("--seconds", options.seconds, 0.01, 3600.0));
  ABSL_RETURN_IF_ERROR(CheckRange("--target-accuracy", options.target_accuracy, 0.0, 1.0));
  for (const int batch_size : options.batch_sizes) {
    ABSL_RETURN_IF_ERROR(CheckRange("--batch-size", batch_size, 1, kMaxBatchSize));
  }
  std::set<Part>& parts = options.parts;
  if (parts.contains(Part::kScaling)) parts.insert(Part::kTraining);
  const bool compares = parts.contains(Part::kTraining);
  const bool trains =
      compares || parts.contains(Part::kAccuracy) || parts.contains(Part::kRecovery);
  if (compares) {
    parts.insert(Part::kPeak);
  } else {
    options.models.resize(std::min<size_t>(options.models.size(), trains ? 1 : 0));
  }

  SuiteRequest request = {.options = options, .context = launcher.options().context};
  FitOptions& fit = options.fit;
  if (trains || parts.contains(Part::kRead)) {
    ABSL_ASSIGN_OR_RETURN(request.reading,
                          MakeDataSpec("--data", fit.data, fit.reading, proto::DataSpec::UNUSED));
    request.reading.set_test_uri("none");
  }
  for (const std::string& model : options.models) {
    fit.model = model;
    ABSL_ASSIGN_OR_RETURN(request.models.emplace_back(), MakeFitRequest(launcher, fit));
  }
  // Labels take time to read too.
  if (!request.models.empty()) request.reading.set_labels(request.models[0].spec.data().labels());
  return request;
}

absl::StatusOr<Results> RunSuite(Coordinator& coordinator, const SuiteRequest& request) {
  return Suite(coordinator, request).Run();
}

}  // namespace podring::bench
