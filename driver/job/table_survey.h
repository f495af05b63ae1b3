// Has a job's table counted, by the driver if it is small and at hand, and otherwise by executors.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/lru_cache.h"
#include "proto/table.pb.h"

namespace podring {

struct TableSurveyor {
  using Round =
      std::function<absl::StatusOr<std::vector<proto::TableCensus>>(const proto::SurveyTable&)>;

  // Without columns if the data needs no encodings.
  absl::StatusOr<proto::TableCensus> Survey(const proto::DataSpec& given,
                                            proto::SurveyTable::Model model) const;

  bool on_kubernetes = false;
  Round on_executors;                             // Null if there are none to ask.
  LruCache<proto::TableCensus>* cache = nullptr;  // For tables that this machine can read.
  std::map<std::string, std::string> uploads;     // Where each is here, by the executors' URI.
};

// `request`, with the versions of the data's files. Empty if those cannot be told.
std::string CacheKey(const google::protobuf::Message& request, const proto::DataSpec& data);

}  // namespace podring
