#include "driver/job/table_survey.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>

#include "common/os/limits.h"
#include "data/tables/census.h"
#include "data/tables/list_lengths.h"
#include "storage/storage.h"

namespace podring {
namespace {

// The driver is done with this much before executors would have started.
constexpr int64_t kSmallTableBytes = 16 << 20;

absl::StatusOr<std::vector<proto::TableCensus>> SurveyHere(const proto::SurveyTable& survey) {
  const int threads = std::clamp(static_cast<int>(ProcessLimits().cores), 1, 8);
  ABSL_ASSIGN_OR_RETURN(proto::TableCensus census, TakeCensus(survey, {.threads = threads}));
  return std::vector{std::move(census)};
}

}  // namespace

absl::StatusOr<proto::TableCensus> TableSurveyor::Survey(const proto::DataSpec& data,
                                                         proto::SurveyTable::Model model) const {
  using proto::SurveyTable;
  SurveyTable survey;
  *survey.mutable_spec() = data;
  survey.set_model(model);
  const bool asked = model == SurveyTable::TABULAR || !data.rules().empty() || data.has_windowing();
  if (data.uri().empty() || (!asked && !data.shape().empty() && on_kubernetes))
    return proto::TableCensus();
  // The pods' server may take long to prove out of reach. Tracing a model reads it from here
  // anyway.
  const bool remote = storage::IsRemote(data.uri());
  if (on_kubernetes && (remote ? model != SurveyTable::OWN : !storage::Stat(data.uri()).ok())) {
    if (on_executors && (asked || model == SurveyTable::DEFAULT))
      return SurveyWholeTable(survey, on_executors);
    return proto::TableCensus();
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, BytesToSurvey(survey));
  if (bytes == 0) return proto::TableCensus();
  absl::StatusOr<proto::TableCensus> census = bytes > kSmallTableBytes && on_executors
                                                  ? SurveyWholeTable(survey, on_executors)
                                                  : SurveyWholeTable(survey, SurveyHere);
  if (census.ok() && model == SurveyTable::OWN) SettleListLengths(data, *census);
  return census;
}

}  // namespace podring
