#include "data/tables/list_lengths.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "data/dataset.h"
#include "data/encodings/lists.h"
#include "data/formats/columns.h"

namespace podring {
namespace {

using Counts = proto::TableCensus::Column;

bool AreAligned(const Counts& a, const Counts& b) {
  const auto lengths = [](const Counts& of) {
    return std::tuple(of.shortest(), of.longest(), of.present() + of.missing());
  };
  return lengths(a) == lengths(b);
}

// A fault in the files is for the executors to report.
void MeasureLists(const StoredSplit& split, const std::vector<Counts*>& lists) {
  if (split.source == nullptr) return;
  const ColumnFinder finder(split.description);
  for (Counts* list : lists) {
    const std::vector<int> place = finder.Named(list->rule().name());
    if (place.size() != 1 || finder[place[0]].kind == Column::Kind::kOther) continue;
    const ColumnReader reader(finder[place[0]], list->rule(), "");
    const auto measure = [&](const RawBatch& batch) {
      const RawColumn values = reader.Values(batch.columns[0]);
      for (int64_t row = 0; row < batch.size; ++row)
        list->set_longest(std::max(list->longest(), static_cast<int>(values.ValuesOf(row).size())));
      return absl::OkStatus();
    };
    for (int64_t piece = 0; piece < split.source->pieces(); ++piece)
      split.source->ScanRaw(piece, place, measure).IgnoreError();
  }
}

void MeasureOtherSplits(proto::DataSpec spec, const std::vector<Counts*>& lists) {
  std::vector<storage::Entry> files;
  StoredSplit test;
  StoredSplit validation;
  const std::string& named = spec.validation_uri();
  OpenStored(spec, files, &test, named.empty() ? &validation : nullptr).IgnoreError();
  MeasureLists(test, lists);
  MeasureLists(validation, lists);
  if (named.empty() || named == kNoSplit) return;
  spec.set_uri(spec.validation_uri());
  spec.clear_test_uri();
  spec.set_test_only(true);
  if (const absl::StatusOr<StoredSplit> split = OpenStored(spec, files); split.ok())
    MeasureLists(*split, lists);
}

}  // namespace

void SettleListLengths(const proto::DataSpec& spec, proto::TableCensus& census) {
  std::vector<Counts*> lists;
  bool masked = false;
  for (Counts& column : *census.mutable_columns()) {
    if (column.list() && column.fault().empty()) lists.push_back(&column);
    masked = masked || column.rule().name() == "attention_mask";
  }
  std::vector<Counts*> padded;
  std::vector<std::pair<Counts*, const Counts*>> followers;
  for (Counts* list : lists) {
    const bool tokens = IsTokensName(list->rule().name());
    // Texts that all happen to be of one length may be followed by shorter ones.
    const bool varies = list->shortest() != list->longest() || (tokens && masked);
    const bool limited = list->rule().max_length() > 0;
    if (varies && !limited) padded.push_back(list);
    if (list->rule().label() || (!limited && (!varies || !tokens))) continue;
    for (Counts* other : lists) {
      const proto::ColumnRule& rule = other->rule();
      if (other != list && rule.max_length() == 0 && AreAligned(*list, *other) &&
          (rule.label() || IsPerTokenName(rule.name())))
        followers.emplace_back(other, list);
    }
  }
  for (Counts* list : padded) list->set_shortest(0);
  if (!padded.empty()) MeasureOtherSplits(spec, padded);
  for (const auto& [follower, leader] : followers) {
    follower->set_shortest(leader->shortest());
    follower->set_longest(leader->longest());
    if (follower->rule().max_length() == 0)
      follower->mutable_rule()->set_max_length(leader->rule().max_length());
  }
}

}  // namespace podring
