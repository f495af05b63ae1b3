// Counts what each column of a training split holds. The result is the same however it is shared.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <vector>

#include "data/share.h"
#include "proto/table.pb.h"

namespace podring {

// A share of one round.
absl::StatusOr<proto::TableCensus> TakeCensus(const proto::SurveyTable& survey, const Share& share);

// Has all shares of a round taken, and gives them in order.
using Surveyor =
    absl::FunctionRef<absl::StatusOr<std::vector<proto::TableCensus>>(const proto::SurveyTable&)>;

// Both rounds, with their shares merged. A column's values are then in order, commonest first.
absl::StatusOr<proto::TableCensus> SurveyWholeTable(proto::SurveyTable survey, Surveyor surveyor);

// The size of the files that a census would read, going by their first bytes. 0 if it needs none.
absl::StatusOr<int64_t> BytesToSurvey(const proto::SurveyTable& survey);

}  // namespace podring
