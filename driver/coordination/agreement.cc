#include "driver/coordination/agreement.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <vector>

namespace podring {

absl::Status CheckAgreement(const proto::Audit& audit, const ExecutorPool& pool) {
  std::map<uint32_t, std::vector<int>> by_checksum;
  for (const proto::Audit::Entry& entry : audit.entries()) {
    by_checksum[entry.crc32c()].push_back(entry.executor());
  }
  if (by_checksum.size() < 2) return absl::OkStatus();
  const auto [fewest, most] = std::ranges::minmax_element(
      by_checksum, {}, [](const auto& group) { return group.second.size(); });
  const std::string others = most->second.size() > 1
                                 ? absl::StrFormat("%d other executors", most->second.size())
                                 : pool.Describe(most->second.front());
  return absl::DataLossError(absl::StrFormat(
      "after step %d the weights of %s differ from those of %s (CRC32C %08x and %08x), which means "
      "faulty hardware or a bug in podring; they were not saved, so run the job again elsewhere",
      audit.steps(), pool.Describe(fewest->second.front()), others, fewest->first, most->first));
}

}  // namespace podring
