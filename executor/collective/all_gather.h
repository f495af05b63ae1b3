#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "executor/collective/all_reduce.h"

namespace podring {

// Gives every executor the items that each other one has filled in: `filled_by(rank)` of them. They
// are only copied, so they travel as floats whatever they are.
template <typename T>
  requires(std::is_trivially_copyable_v<T> && sizeof(T) % sizeof(float) == 0)
absl::Status AllGather(ProcessGroup group, std::span<T> items,
                       absl::FunctionRef<Range(int)> filled_by) {
  constexpr int64_t kFloats = sizeof(T) / sizeof(uint32_t);
  const int executors = group.placement.executors;
  std::vector<Segment> segments(executors);
  for (int rank = 0; rank < executors; ++rank) {
    const Range own = filled_by(rank);
    segments[rank] = {.range = {.begin = own.begin * kFloats, .end = own.end * kFloats},
                      .source = rank};
  }
  group.placement = {.rank = group.placement.rank, .executors = executors, .replicas = executors};
  const std::span floats(reinterpret_cast<float*>(items.data()), items.size() * kFloats);
  return AllReduce(std::move(group), {floats}, segments).Finish();
}

// One item from each executor, by rank.
template <typename T>
absl::StatusOr<std::vector<T>> GatherFromEach(const ProcessGroup& group, const T& own) {
  std::vector<T> items(group.placement.executors, own);
  absl::Status gathered = AllGather(group, std::span(items),
                                    [](int rank) { return Range{.begin = rank, .end = rank + 1}; });
  if (!gathered.ok()) return gathered;
  return items;
}

// Likewise, of any length.
absl::StatusOr<std::vector<std::string>> GatherBytes(const ProcessGroup& group,
                                                     std::string_view own);

}  // namespace podring
