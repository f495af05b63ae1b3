#include "driver/job/table_survey.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/os/limits.h"
#include "data/dataset.h"
#include "data/series/series_dataset.h"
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

std::string CacheKey(const google::protobuf::Message& request, const proto::DataSpec& data) {
  std::string key = request.SerializeAsString();
  if (data.has_windowing()) {
    const absl::StatusOr<SeriesDataset> series = OpenSeries(data);
    return series.ok() ? key + series->Version() : "";
  }
  Dataset stored;
  StoredSplit validation;
  const absl::StatusOr<StoredSplit> train =
      OpenStored(data, stored.files, /*test=*/nullptr, &validation);
  if (!train.ok()) return "";
  return absl::StrCat(key, stored.Version(), train->description.file_versions_crc32c, " ",
                      validation.description.file_versions_crc32c);
}

absl::StatusOr<proto::TableCensus> TableSurveyor::Survey(const proto::DataSpec& given,
                                                         proto::SurveyTable::Model model) const {
  using proto::SurveyTable;
  SurveyTable survey;
  proto::DataSpec& data = *survey.mutable_spec() = given;
  survey.set_model(model);
  const bool uploaded = uploads.contains(data.uri());
  for (std::string* uri : {data.mutable_uri(), data.mutable_validation_uri()}) {
    if (const auto here = uploads.find(*uri); here != uploads.end()) *uri = here->second;
  }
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
  const std::string key = cache != nullptr ? CacheKey(survey, data) : "";
  if (const proto::TableCensus* known = key.empty() ? nullptr : cache->Find(key)) return *known;
  absl::StatusOr<proto::TableCensus> census = bytes > kSmallTableBytes && on_executors && !uploaded
                                                  ? SurveyWholeTable(survey, on_executors)
                                                  : SurveyWholeTable(survey, SurveyHere);
  if (census.ok() && model == SurveyTable::OWN) SettleListLengths(data, *census);
  if (census.ok() && !key.empty()) cache->Put(key, *census);
  return census;
}

}  // namespace podring
