#include "driver/job/data_glance.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <vector>

#include "data/dataset.h"
#include "data/tables/fit.h"
#include "driver/job/series_source.h"

namespace podring {
namespace {

constexpr int64_t kGlanceBytes = 64 << 20;

int ClassesAtLeast(const Reader& reader) {
  if (reader.description().classes) return *reader.description().classes;
  int classes = 0;
  int64_t bytes = 0;
  const auto take = [&](const Batch& run) {
    classes = std::max(classes, std::ranges::max(run.fields.back().as<int32_t>()) + 1);
    bytes += run.bytes();
    return bytes < kGlanceBytes ? absl::OkStatus() : absl::CancelledError();
  };
  // A fault in the files is for the executors to report.
  for (int64_t piece = 0; piece < reader.pieces(); ++piece) {
    if (!reader.Scan(piece, take).ok()) break;
  }
  return classes;
}

}  // namespace

absl::StatusOr<std::optional<proto::Field>> GivenInput(const proto::DataSpec& spec) {
  if (spec.shape().empty()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> dims, ParseDims(spec.shape()));
  ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement,
                        Arrange({.dims = {CountOf(dims)}}, dims, {}, /*lone=*/true, "--shape"));
  proto::Field field;
  field.set_name("input");
  field.mutable_dims()->Assign(arrangement.dims.begin(), arrangement.dims.end());
  field.set_pixels(arrangement.dims.size() == 3);
  return field;
}

absl::StatusOr<proto::Catalog> CatalogOfData(proto::DataSpec spec, const TableSurveyor& surveyor,
                                             proto::SurveyTable::Model model) {
  if (spec.has_windowing()) {
    ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, SurveyWindows(surveyor, spec));
    return CatalogOfWindows(census.windowing());
  }
  ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, surveyor.Survey(spec, model));
  TakeEncodings(FitAsStored(census, /*takes_categories=*/true), *spec.mutable_schema(),
                /*all=*/true);
  return ReadCatalog(spec);
}

absl::StatusOr<proto::DataInfo> GlanceAtData(const proto::DataSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  proto::DataInfo info;
  *info.mutable_schema() = dataset.schema();
  if (spec.measures_labels())
    info.set_unused_label_size(LabelSize(ReadCatalog(spec).value_or(proto::Catalog())));
  if (spec.labels() == proto::DataSpec::CLASSES) {
    info.set_classes(ClassesAtLeast(dataset.train()));
    info.set_ambiguous_classes(dataset.ambiguous_classes);
  }
  return info;
}

}  // namespace podring
