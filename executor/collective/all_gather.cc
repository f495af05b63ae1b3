#include "executor/collective/all_gather.h"

#include <absl/status/status_macros.h>

namespace podring {

absl::StatusOr<std::vector<std::string>> GatherBytes(const ProcessGroup& group,
                                                     std::string_view own) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, GatherFromEach(group, std::ssize(own)));
  std::vector<int64_t> bounds = {0};
  for (const int64_t size : sizes) bounds.push_back(bounds.back() + CeilDiv(size, sizeof(float)));
  std::vector<float> floats(bounds.back());
  const auto place = [&](int rank) {
    return reinterpret_cast<char*>(floats.data() + bounds[rank]);
  };
  own.copy(place(group.placement.rank), own.size());
  ABSL_RETURN_IF_ERROR(AllGather(group, std::span(floats), [&](int rank) {
    return Range{.begin = bounds[rank], .end = bounds[rank + 1]};
  }));
  std::vector<std::string> all(sizes.size());
  for (int rank = 0; rank < std::ssize(all); ++rank) all[rank].assign(place(rank), sizes[rank]);
  return all;
}

}  // namespace podring
