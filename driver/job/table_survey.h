// Has a job's table counted, by the driver if it is small and at hand, and otherwise by executors.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <vector>

#include "proto/table.pb.h"

namespace podring {

struct TableSurveyor {
  using Round =
      std::function<absl::StatusOr<std::vector<proto::TableCensus>>(const proto::SurveyTable&)>;

  // Without columns if the data needs no encodings.
  absl::StatusOr<proto::TableCensus> Survey(const proto::DataSpec& data,
                                            proto::SurveyTable::Model model) const;

  bool on_kubernetes = false;
  Round on_executors;  // Null if there are none to ask.
};

}  // namespace podring
