#include "data/prepare/tables.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "common/os/parallel.h"
#include "data/discovery/find.h"
#include "data/formats/columns.h"
#include "data/prepare/write_parts.h"
#include "data/tables/rules.h"
#include "data/tables/stored_rows.h"

namespace podring {

absl::StatusOr<std::unique_ptr<TablePreparer>> TablePreparer::Open(const proto::DataSpec& spec) {
  std::vector<storage::Entry> files;
  StoredSplit test;
  absl::StatusOr<StoredSplit> train = OpenStored(spec, files, &test);
  if (!train.ok()) return nullptr;
  std::unique_ptr<TablePreparer> preparer(new TablePreparer);
  preparer->splits_.push_back(*std::move(train));
  if (test.source != nullptr) preparer->splits_.push_back(std::move(test));

  const auto& [source, description] = preparer->splits_.front();
  const ColumnFinder finder(description);
  ABSL_ASSIGN_OR_RETURN(const ColumnUses uses,
                        FindColumnUses(*source, description, spec, /*needs_label=*/false));
  std::vector<int> kept = uses.features;
  kept.insert(kept.end(), uses.labels.begin(), uses.labels.end());
  std::ranges::sort(kept);
  const auto is_map = [&](int column) { return finder[column].dims.size() > 1; };
  const bool images = !spec.shape().empty() || HaveImage(description, uses.features) ||
                      std::ranges::any_of(uses.labels, is_map);
  const auto is_raw = [&](int column) {
    return NeedsEncoding(finder[column]) ||
           (finder[column].list && finder[column].integers && uses.features.size() > 1);
  };
  if (!description.only_raw && (images || std::ranges::none_of(kept, is_raw))) return nullptr;

  preparer->label_column_ = absl::StrJoin(
      uses.labels, ",", [&](std::string* out, int label) { *out += finder.NameOf(label); });
  for (const StoredSplit& split : preparer->splits_) {
    std::vector<int> places;
    const ColumnFinder own(split.description);
    for (const int column : kept) {
      const absl::StatusOr<int> place = own.Find(finder.NameOf(column), "the training split");
      if (!place.ok()) return spec.test_uri().empty() ? AsGuess(place.status()) : place.status();
      places.push_back(*place);
    }
    ABSL_ASSIGN_OR_RETURN(
        TypedColumns columns,
        TypedColumns::Create(*split.source, split.description, places, /*parses=*/true));
    preparer->columns_.push_back(std::move(columns));
  }
  return preparer;
}

absl::StatusOr<proto::Surveyed> TablePreparer::Survey(const Share& share) {
  proto::Surveyed surveyed;
  surveyed.set_label_column(label_column_);
  const std::vector<std::string>& notes = splits_.front().description.assumptions;
  surveyed.mutable_notes()->Add(notes.begin(), notes.end());
  int64_t all_pieces = 0;
  for (const StoredSplit& split : splits_) all_pieces += split.source->pieces();
  RawBatch types;
  for (size_t split = 0; split < splits_.size(); ++split) {
    const Range pieces = share.Of(splits_[split].source->pieces());
    auto& rows = *surveyed.add_splits()->mutable_piece_samples();
    rows.resize(static_cast<int>(pieces.size()), 0);
    ABSL_RETURN_IF_ERROR(
        ParallelFor(pieces.size(), share.threads, [&](int64_t index) -> absl::Status {
          ABSL_ASSIGN_OR_RETURN(rows[static_cast<int>(index)],
                                columns_[split].Survey(pieces.begin + index));
          share.advance(1.0 / all_pieces);
          return absl::OkStatus();
        }));
    WidenTypes(columns_[split].types(), types);
  }
  *surveyed.mutable_table() = RowsToProto(types);
  return surveyed;
}

absl::Status TablePreparer::WriteParts(const proto::Preparation& plan, const Share& share) {
  for (TypedColumns& columns : columns_) columns.set_types(RowsFromProto(plan.survey().table()));
  return podring::WriteParts(splits_, columns_, plan, share);
}

}  // namespace podring
