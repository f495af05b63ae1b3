#include "data/tables/census.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "common/os/parallel.h"
#include "common/random.h"
#include "data/sampling/split.h"
#include "data/series/series_dataset.h"
#include "data/tables/column_census.h"
#include "data/tables/rules.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::TableCensus;

absl::Status CountRows(const OpenTable& table, const Share& share, TableCensus& census) {
  const Range pieces = share.Of(table.source->pieces());
  census.mutable_piece_rows()->resize(static_cast<int>(pieces.size()), 0);
  return ParallelFor(pieces.size(), share.threads, [&](int64_t index) {
    int64_t& rows = census.mutable_piece_rows()->at(static_cast<int>(index));
    if (const std::vector<int64_t>& known = table.description.piece_samples; !known.empty()) {
      rows = known[pieces.begin + index];
      return absl::OkStatus();
    }
    return table.source->ScanRaw(pieces.begin + index, {&table.columns.front().place, 1},
                                 [&](const RawBatch& batch) {
                                   rows += batch.size;
                                   return absl::OkStatus();
                                 });
  });
}

// Says of each row, by its place in the whole split, what the census does with it.
class RowChooser {
 public:
  RowChooser(const proto::SurveyTable& survey, int64_t width)
      : rows_(std::reduce(survey.piece_rows().begin(), survey.piece_rows().end())),
        held_out_(HeldOutSamples(survey.spec().validation_split(), rows_)),
        last_(survey.spec().validation_last()),
        stride_(CeilDiv(std::max<int64_t>(rows_, 1),
                        std::clamp<int64_t>(kSampledValues / width, 1 << 10, 1 << 16))) {}

  RowUse UseOf(int64_t row) const {
    if (held_out_ > 0 && held_out_ < rows_ &&
        (last_ ? row >= rows_ - held_out_ : IsHeldOut(row, rows_, held_out_)))
      return RowUse::kSkipped;
    const bool drawn =
        RandomKey(0, RandomUse::kHoldOut).Child(-1).Child(row / stride_).Below(stride_) ==
        static_cast<uint64_t>(row % stride_);
    return drawn ? RowUse::kSampled : RowUse::kCounted;
  }

 private:
  static constexpr int64_t kSampledValues = 1 << 21;

  int64_t rows_;
  int64_t held_out_;
  bool last_;
  int64_t stride_;  // One row of so many is sampled.
};

absl::StatusOr<TableCensus> CountPieces(const OpenTable& table, const proto::SurveyTable& survey,
                                        Range pieces) {
  std::vector<ColumnCensus> counters;
  std::vector<int> places;
  int64_t width = 0;
  for (const RuledColumn& column : table.columns) {
    const Column& stored = table.description.columns[column.place];
    counters.emplace_back(stored, column, /*counts_lists=*/table.tabular);
    places.push_back(column.place);
    width += stored.size();
  }
  const RowChooser chooser(survey, width);
  int64_t row =
      std::reduce(survey.piece_rows().begin(), survey.piece_rows().begin() + pieces.begin);
  TableCensus census;
  std::vector<RowUse> uses;
  for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
    ABSL_RETURN_IF_ERROR(table.source->ScanRaw(piece, places, [&](const RawBatch& batch) {
      uses.resize(batch.size);
      for (RowUse& use : uses) use = chooser.UseOf(row++);
      census.set_rows(census.rows() + batch.size - std::ranges::count(uses, RowUse::kSkipped));
      // A rare class may lie wholly among the rows that are held out.
      std::vector<RowUse> of_labels = uses;
      std::ranges::replace(of_labels, RowUse::kSkipped, RowUse::kCounted);
      for (size_t i = 0; i < counters.size(); ++i)
        counters[i].Add(batch, i, table.columns[i].rule.label() ? of_labels : uses);
      return absl::OkStatus();
    }));
  }
  for (ColumnCensus& counter : counters) *census.add_columns() = std::move(counter).Finish();
  return census;
}

// They have the same columns.
TableCensus Merged(std::vector<TableCensus> shares) {
  TableCensus whole = std::move(shares.front());
  for (TableCensus& share : std::span(shares).subspan(1)) {
    whole.set_rows(whole.rows() + share.rows());
    whole.mutable_piece_rows()->MergeFrom(share.piece_rows());
    for (int i = 0; i < whole.columns_size(); ++i)
      MergeColumn(share.columns(i), *whole.mutable_columns(i));
    share.Clear();
  }
  return whole;
}

}  // namespace

absl::StatusOr<TableCensus> TakeCensus(const proto::SurveyTable& survey, const Share& share) {
  // Series are sorted as a whole, so one share takes all.
  if (survey.spec().has_windowing())
    return share.rank == 0 ? SurveySeries(survey.spec()) : TableCensus();
  ABSL_ASSIGN_OR_RETURN(const OpenTable table, OpenForCensus(survey));
  TableCensus census;
  if (table.columns.empty()) return census;
  if (survey.piece_rows().empty()) {
    for (const RuledColumn& column : table.columns)
      *census.add_columns()->mutable_rule() = column.rule;
    ABSL_RETURN_IF_ERROR(CountRows(table, share, census));
    return census;
  }
  if (survey.piece_rows_size() != table.source->pieces()) {
    return storage::BadFile(table.description.uri, "changed while it was read; run the job again");
  }
  std::vector<TableCensus> parts(share.threads);
  ABSL_RETURN_IF_ERROR(
      ParallelFor(share.threads, share.threads, [&](int64_t thread) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(
            parts[thread],
            CountPieces(table, survey,
                        share.Of(table.source->pieces()).Part(thread, share.threads)));
        return absl::OkStatus();
      }));
  census = Merged(std::move(parts));
  census.set_table_width(static_cast<int>(table.description.columns.size()));
  census.set_by_position(table.by_position);
  census.set_uri(table.description.uri);
  census.set_tabular(table.tabular);
  const auto is_raw = [&](const RuledColumn& column) {
    return NeedsEncoding(table.description.columns[column.place]);
  };
  census.set_only_raw(table.description.only_raw || std::ranges::any_of(table.columns, is_raw));
  return census;
}

absl::StatusOr<TableCensus> SurveyWholeTable(proto::SurveyTable survey, Surveyor surveyor) {
  const auto run_round = [&]() -> absl::StatusOr<TableCensus> {
    ABSL_ASSIGN_OR_RETURN(std::vector<TableCensus> shares, surveyor(survey));
    const auto differs = [&](const TableCensus& share) {
      return share.columns_size() != shares.front().columns_size();
    };
    if (std::ranges::any_of(shares, differs)) {
      return storage::BadFile(survey.spec().uri(),
                              "is not the same for all executors; give them the same files");
    }
    return Merged(std::move(shares));
  };
  ABSL_ASSIGN_OR_RETURN(TableCensus census, run_round());
  if (census.columns().empty()) return census;
  if (std::reduce(census.piece_rows().begin(), census.piece_rows().end()) == 0) {
    return storage::BadFile(survey.spec().uri(),
                            "is empty; give a dataset with something to train on");
  }
  *survey.mutable_piece_rows() = census.piece_rows();
  ABSL_ASSIGN_OR_RETURN(census, run_round());
  for (TableCensus::Column& column : *census.mutable_columns()) SettleColumn(column, census.uri());
  return census;
}

absl::StatusOr<int64_t> BytesToSurvey(const proto::SurveyTable& survey) {
  if (survey.spec().has_windowing()) {
    ABSL_ASSIGN_OR_RETURN(const SeriesDataset series, OpenSeries(survey.spec()));
    int64_t bytes = 1;
    for (const storage::Entry& file : series.files) bytes += file.size;
    return bytes;
  }
  ABSL_ASSIGN_OR_RETURN(const OpenTable table, OpenForCensus(survey));
  return table.columns.empty() ? 0 : std::max<int64_t>(table.file_bytes, 1);
}

}  // namespace podring
