#include "driver/bench/json.h"

#include <array>
#include <nlohmann/json.hpp>

#include "driver/bench/verdict.h"

namespace podring::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

Json JsonOf(const Spread& spread) {
  return {{"median", spread.median}, {"min", spread.min}, {"max", spread.max}};
}

Json JsonOf(const Setting& setting) {
  return {{"data", setting.data.empty() ? Json() : Json(setting.data)},
          {"streamed", setting.streamed},
          {"cpus", setting.cpus},
          {"isa", setting.isa},
          {"executors", setting.executors},
          {"threads", setting.threads},
          {"transport", setting.shared_memory ? "shm" : "grpc"},
          {"precision", setting.bf16 ? "bf16" : "float32"},
          {"wire_precision", setting.bf16_on_the_wire ? "bf16" : "float32"},
          {"rounds", setting.rounds}};
}

Json JsonOf(const Reading::Rate& rate) {
  return {{"bytes_per_second", JsonOf(rate.bytes_per_second)},
          {"samples_per_second", JsonOf(rate.samples_per_second)}};
}

Json JsonOf(const Reading& read) {
  constexpr std::array kCaches = {"evicted", "unconfirmed", "on_server"};
  return {{"cache", kCaches[static_cast<int>(read.cache)]},
          {"cold", JsonOf(read.cold)},
          {"warm", JsonOf(read.warm)}};
}

Json JsonOf(const Throughput& run, const Results& results) {
  Json step;
  for (int phase = 0; phase < kPhases; ++phase) step[kPhaseNames[phase]] = run.step_seconds[phase];
  const std::optional<double> speed_up = results.SpeedUp(run);
  return {{"model", run.model},
          {"batch_size", run.batch_size},
          {"executors", run.executors},
          {"samples_per_second", JsonOf(run.samples_per_second)},
          {"speed_up", speed_up ? Json(*speed_up) : Json()},
          {"operations_per_sample", run.operations},
          {"all_operations_counted", !run.uncounted},
          {"flops", run.flops()},
          {"share_of_peak", results.ShareOfPeak(run)},
          {"step_seconds", step},
          {"bound", kPhaseNames[run.bound()]}};
}

Json JsonOf(const Convergence& run) {
  Json curve = Json::array();
  for (const auto& [number, seconds, accuracy] : run.curve) {
    curve.push_back({{"epoch", number}, {"seconds", seconds}, {"accuracy", accuracy}});
  }
  return {{"model", run.model},
          {"batch_size", run.batch_size},
          {"target", run.target},
          {"seconds", run.seconds ? JsonOf(*run.seconds) : Json()},
          {"curve", curve}};
}

Json JsonOf(const Recovery& recovery) {
  return {{"model", recovery.model},
          {"pause_seconds", JsonOf(recovery.pause_seconds)},
          {"replacement_seconds", JsonOf(recovery.replacement_seconds)}};
}

}  // namespace

std::string ResultsJson(const Results& results) {
  Json json = {{"format_version", kFormatVersion},
               {"podring_version", PODRING_VERSION},
               {"setting", JsonOf(results.setting)}};
  if (results.read) json["read"] = JsonOf(*results.read);
  for (const auto& [bytes, seconds] : results.all_reduce) {
    json["all_reduce"].push_back({{"bytes", bytes},
                                  {"seconds", JsonOf(seconds)},
                                  {"bytes_per_second", bytes / seconds.median}});
  }
  if (results.peak_flops) json["peak_flops"] = JsonOf(*results.peak_flops);
  for (const Throughput& run : results.training) json["training"].push_back(JsonOf(run, results));
  if (results.accuracy) json["accuracy"] = JsonOf(*results.accuracy);
  if (results.recovery) json["recovery"] = JsonOf(*results.recovery);
  if (!results.training.empty()) json["verdict"] = Verdict(results);
  json["notes"] = results.notes;
  return json.dump(2) + "\n";
}

}  // namespace podring::bench
