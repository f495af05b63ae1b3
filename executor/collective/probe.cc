#include "executor/collective/probe.h"

#include <absl/status/status_macros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <vector>

#include "common/os/steady_clock.h"
#include "executor/collective/all_gather.h"
#include "executor/collective/all_reduce.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargeBytes = 4 << 20;

std::error_code TryListing(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  return error;
}

std::error_code TryCreating(const fs::path& folder) {
  std::string name = folder / ".podring-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) return {errno, std::generic_category()};
  close(file);
  unlink(name.c_str());
  return {};
}

proto::Probed::Folder ProbeFolder(const std::string& path) {
  proto::Probed::Folder folder;
  folder.set_path(path);
  if (const std::error_code error = TryListing(path)) folder.set_list_error(error.message());
  if (const std::error_code error = TryCreating(path)) folder.set_write_error(error.message());
  return folder;
}

}  // namespace

absl::StatusOr<double> TimeAllReduce(const ProcessGroup& group, int64_t bytes,
                                     std::optional<SumOrder> order) {
  constexpr int64_t kWarmUps = 2;
  const int64_t repeats = std::clamp<int64_t>((64 << 20) / bytes, 5, 101);
  const Placement& place = group.placement;
  const int64_t floats = bytes / sizeof(float);
  std::vector<float> array(floats);
  const std::array segments = {Segment{.range = {.end = floats}}};
  AllReduce sum(group, {array}, segments, {.order = order});
  const int sum_of_ranks = place.executors * (place.executors - 1) / 2;
  const auto line_up = [&] { return GatherFromEach(group, place.rank).status(); };
  std::vector<double> seconds;
  for (int64_t round = 0; round < kWarmUps + repeats; ++round) {
    // Small whole numbers, whose sum is exact in any order. The period is no chunk's length.
    const auto pattern = [&](int64_t i) { return static_cast<int>(i + round) % 251; };
    for (int64_t i = 0; i < floats; ++i) array[i] = static_cast<float>(pattern(i) + place.rank);
    ABSL_RETURN_IF_ERROR(line_up());
    const absl::Time start = SteadyNow();
    ABSL_RETURN_IF_ERROR(sum.Finish());
    if (round >= kWarmUps) seconds.push_back(absl::ToDoubleSeconds(SteadyNow() - start));
    // Checking would take the core from a link that is still sending.
    ABSL_RETURN_IF_ERROR(line_up());
    for (int64_t i = 0; i < floats; ++i) {
      if (array[i] != static_cast<float>(pattern(i) * place.executors + sum_of_ranks)) {
        return absl::DataLossError(
            "an all-reduce gave a wrong sum, which means faulty hardware or a bug in podring");
      }
    }
  }
  std::ranges::sort(seconds);
  return seconds[repeats / 2];
}

absl::StatusOr<proto::Probed> Probe(const proto::Probe& command, const ProcessGroup& group) {
  proto::Probed probed;
  probed.set_uid(geteuid());
  for (const std::string& folder : command.folders()) *probed.add_folders() = ProbeFolder(folder);
  if (group.placement.executors == 1) return probed;

  ABSL_ASSIGN_OR_RETURN(const double tiny, TimeAllReduce(group, sizeof(float)));
  ABSL_ASSIGN_OR_RETURN(const double large, TimeAllReduce(group, kLargeBytes));
  probed.set_latency_seconds(tiny);
  probed.set_bytes_per_second(kLargeBytes / large);
  return probed;
}

}  // namespace podring
