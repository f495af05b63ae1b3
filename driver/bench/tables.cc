#include "driver/bench/tables.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace podring::bench {
namespace {

using absl::StrCat;
using Topic = ResultTable::Topic;

std::string RangeText(const Spread& spread) {
  return StrCat(Figure(spread.min), " to ", Figure(spread.max));
}

ResultTable SettingTable(const Setting& setting) {
  ResultTable table = {
      .title = "Setting",
      .rows = {{"cpu", StrCat(absl::StrJoin(setting.cpus, "; "), " (", setting.isa, ")")},
               {"executors", StrCat(setting.executors)},
               {"threads each", StrCat(setting.threads)},
               {"transport", setting.shared_memory ? "shared memory" : "gRPC"},
               {"precision", StrCat(setting.bf16 ? "bf16" : "float32",
                                    setting.bf16_on_the_wire ? ", with bf16 on the wire" : "")},
               {"rounds", StrCat(setting.rounds)}},
      .text_columns = 2,
      .remark = "Each figure is the median of the rounds, beside their range."};
  if (!setting.data.empty()) {
    table.rows.push_back({"data", StrCat(setting.data, setting.streamed ? " (streamed)" : "")});
  }
  return table;
}

ResultTable ReadTable(const Reading& read) {
  ResultTable table = {.topic = Topic::kRead,
                       .title = "Reading and decoding, by each executor",
                       .rows = {{"pass", "MB/s", "range", "samples/s"}}};
  for (const auto& [name, rate] : {std::pair("cold", read.cold), std::pair("warm", read.warm)}) {
    const Spread megabytes = rate.bytes_per_second.Times(1e-6);
    table.rows.push_back({name, Figure(megabytes.median), RangeText(megabytes),
                          Figure(rate.samples_per_second.median)});
  }
  if (read.cache == Reading::Cache::kEvicted) {
    table.remark = "The cold pass missed the page cache. A disk or a server may have its own.";
  } else if (read.cache == Reading::Cache::kOnServer) {
    table.remark = "Both passes read from the server, whose cache podring cannot empty.";
  } else {
    table.remark = "The cold pass may be warm: the kernel did not show it fetching the files anew.";
  }
  return table;
}

ResultTable AllReduceTable(const std::vector<Exchange>& exchanges) {
  ResultTable table = {
      .topic = Topic::kAllReduce, .title = "All-reduce", .rows = {{"size", "us", "range", "MB/s"}}};
  for (const auto& [bytes, seconds] : exchanges) {
    const Spread micros = seconds.Times(1e6);
    table.rows.push_back(
        {SizeText(bytes), Figure(micros.median), RangeText(micros), Figure(bytes / micros.median)});
  }
  return table;
}

ResultTable PeakTable(const Spread& flops) {
  const Spread billions = flops.Times(1e-9);
  return {.topic = Topic::kPeak,
          .title = "Peak of one core",
          .rows = {{"arithmetic", "GFLOPS", "range"},
                   {"float32 FMA", Figure(billions.median), RangeText(billions)}}};
}

ResultTable TrainingTable(const Results& results) {
  ResultTable table = {.topic = Topic::kTraining,
                       .title = "Training",
                       .rows = {{"model", "batch", "executors", "samples/s", "range", "speed-up",
                                 "GFLOPS", "of peak", "step ms"}}};
  for (const std::string_view phase : kPhaseNames) table.rows.front().emplace_back(phase);
  for (const Throughput& run : results.training) {
    const std::optional<double> speed_up = results.SpeedUp(run);
    const char* more = run.uncounted ? "+" : "";
    table.rows.push_back(
        {run.model, StrCat(run.batch_size), StrCat(run.executors),
         Figure(run.samples_per_second.median), RangeText(run.samples_per_second),
         speed_up ? absl::StrFormat("%.2fx", *speed_up) : "-", Figure(run.flops() / 1e9) + more,
         Percent(results.ShareOfPeak(run)) + more, Figure(1e3 * run.whole_step_seconds())});
    for (int phase = 0; phase < kPhases; ++phase) {
      table.rows.back().push_back(Percent(run.ShareOf(phase)));
    }
    if (run.uncounted)
      table.remark = "+ leaves out products other than those of Conv2d and Linear.";
  }
  return table;
}

ResultTable AccuracyTable(const Convergence& run) {
  const Convergence::Epoch& last = run.curve.back();
  return {.topic = Topic::kAccuracy,
          .title = absl::StrFormat("Time to %g%% test accuracy", 100 * run.target),
          .rows = {{"model", "batch", "seconds", "range", "epochs", "accuracy"},
                   {run.model, StrCat(run.batch_size),
                    run.seconds ? Figure(run.seconds->median) : "not reached",
                    run.seconds ? RangeText(*run.seconds) : "-", StrCat(last.number),
                    absl::StrFormat("%.2f%%", 100 * last.accuracy)}},
          .remark = run.seconds ? "" : "Raise --seconds, or lower --target-accuracy."};
}

ResultTable RecoveryTable(const Recovery& recovery) {
  const Spread pause = recovery.pause_seconds.Times(1e3);
  const Spread replacement = recovery.replacement_seconds.Times(1e3);
  return {.topic = Topic::kRecovery,
          .title = StrCat("Recovery of ", recovery.model, " from a killed executor"),
          .rows = {{"until", "ms", "range"},
                   {"the next step is done", Figure(pause.median), RangeText(pause)},
                   {"a replacement is ready", Figure(replacement.median), RangeText(replacement)}}};
}

}  // namespace

std::vector<ResultTable> Tables(const Results& results) {
  std::vector<ResultTable> tables = {SettingTable(results.setting)};
  if (results.read) tables.push_back(ReadTable(*results.read));
  if (!results.all_reduce.empty()) tables.push_back(AllReduceTable(results.all_reduce));
  if (results.peak_flops) tables.push_back(PeakTable(*results.peak_flops));
  if (!results.training.empty()) tables.push_back(TrainingTable(results));
  if (results.accuracy) tables.push_back(AccuracyTable(*results.accuracy));
  if (results.recovery) tables.push_back(RecoveryTable(*results.recovery));
  return tables;
}

std::string Figure(double value) {
  const double decimals = value > 0 ? 2 - std::floor(std::log10(value)) : 0;
  return absl::StrFormat("%.*f", static_cast<int>(std::clamp(decimals, 0.0, 9.0)), value);
}

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

std::string SizeText(int64_t bytes) {
  if (bytes >= 1 << 20) return StrCat(bytes >> 20, " MiB");
  return bytes >= 1 << 10 ? StrCat(bytes >> 10, " KiB") : StrCat(bytes, " B");
}

}  // namespace podring::bench
