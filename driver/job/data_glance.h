// What the driver can learn of a dataset by itself, before any executor starts.
#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "driver/job/table_survey.h"
#include "proto/control.pb.h"

namespace podring {

// The input that --shape describes, if it is given.
absl::StatusOr<std::optional<proto::Field>> GivenInput(const proto::DataSpec& spec);

// The schema and what else headers say. `classes` is only a lower bound, from the first samples.
absl::StatusOr<proto::DataInfo> GlanceAtData(const proto::DataSpec& spec);

// What the data offers a model of the user's own. With ZOO, it leaves categories out.
absl::StatusOr<proto::Catalog> CatalogOfData(
    proto::DataSpec spec, const TableSurveyor& surveyor,
    proto::SurveyTable::Model model = proto::SurveyTable::OWN);

}  // namespace podring
