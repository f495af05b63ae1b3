#include "data/prepare/survey.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>
#include <cmath>
#include <mutex>
#include <numeric>
#include <ranges>
#include <vector>

#include "common/os/parallel.h"
#include "data/discovery/prepared_layout.h"
#include "data/joinable_crc.h"
#include "data/labels.h"
#include "data/tables/stored_rows.h"
#include "data/tables/typed_columns.h"
#include "storage/uri.h"

namespace podring {
namespace {

enum Width : uint8_t { kBytes, kWholeNumbers, kReals };

Width WidthOf(const Values& values) {
  if (values.dtype != DType::kFloat32) return kBytes;
  const auto is_whole = [](float value) {
    return value == std::trunc(value) && std::abs(value) < 0x1p63F;
  };
  return !values.fractions && std::ranges::all_of(values.as<float>(), is_whole) ? kWholeNumbers
                                                                                : kReals;
}

// From the last field to the first. Values count as floats, since their type is not yet known.
void AddToSum(Batch run, JoinableCrc& sum) {
  for (Values& field : run.fields) field.WidenTo(DType::kFloat32);
  for (int64_t row = 0; row < run.size; ++row) {
    for (const Values& field : std::views::reverse(run.fields)) {
      const size_t bytes = field.bytes.size() / run.size;
      sum.Add(std::span<const uint8_t>(field.bytes).subspan(row * bytes, bytes));
    }
  }
}

absl::Status Count(const Reader& reader, const Share& share, int64_t all_pieces,
                   proto::Census& census) {
  const Range pieces = share.Of(reader.pieces());
  census.mutable_piece_samples()->resize(static_cast<int>(pieces.size()), 0);
  census.mutable_widths()->resize(static_cast<int>(FieldsOf(reader.schema()).size()), kBytes);
  std::mutex mutex;
  std::vector<JoinableCrc> sums(pieces.size());
  const auto count_piece = [&](int64_t index) -> absl::Status {
    ABSL_RETURN_IF_ERROR(reader.Scan(pieces.begin + index, [&](const Batch& run) {
      AddToSum(run, sums[index]);
      const std::scoped_lock lock(mutex);
      census.mutable_piece_samples()->at(static_cast<int>(index)) += run.size;
      for (int field = 0; field < census.widths_size(); ++field) {
        if (census.widths(field) != kReals)
          census.set_widths(field, std::max<int>(census.widths(field), WidthOf(run.fields[field])));
      }
      if (!reader.has_classes()) return absl::OkStatus();
      for (const int32_t label : run.fields.back().as<int32_t>())
        ++(*census.mutable_label_counts())[label];
      return absl::OkStatus();
    }));
    share.advance(1.0 / all_pieces);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(ParallelFor(pieces.size(), share.threads, count_piece));
  JoinableCrc whole;
  for (const JoinableCrc& sum : sums) whole.Append(sum);
  census.set_crc32c(whole.value);
  return absl::OkStatus();
}

absl::Status PlanTable(std::span<const proto::Surveyed> shares, const std::string& uri,
                       proto::Preparation& plan) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(plan.destination()));
  for (const OutputFormat& format : formats) {
    if (format.new_table_writer != nullptr) continue;
    return storage::BadFile(
        uri, absl::StrCat("has text, dates, gaps or lists of any length, which ", format.name,
                          " cannot hold; pass --format parquet or csv"));
  }
  RawBatch types;
  for (const proto::Surveyed& share : shares) WidenTypes(RowsFromProto(share.table()), types);
  if (types.columns.empty()) return storage::BadFile(uri, "is empty; give a table with rows");
  *plan.mutable_survey()->mutable_table() = RowsToProto(types);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Dataset> OpenForPreparing(proto::DataSpec spec, std::string& label_column) {
  const absl::StatusOr<proto::Catalog> catalog = ReadCatalog(spec);
  if (!catalog.ok() || catalog->columns().empty()) return OpenDataset(spec);
  const proto::Catalog::Entry& features = catalog->features();
  const bool one_tensor =
      features.fault().empty() && (features.field().columns().empty() || features.field().pixels());
  if (one_tensor && spec.schema().inputs().empty()) return OpenDataset(spec);

  spec.clear_schema();
  std::vector<std::string> labels;
  for (const auto* entries : {&catalog->columns(), &catalog->labels()}) {
    for (const proto::Catalog::Entry& entry : *entries) {
      if (!entry.fault().empty()) return absl::InvalidArgumentError(entry.fault());
      proto::Field& field = *spec.mutable_schema()->add_inputs();
      field.set_name(entry.field().name());
      *field.mutable_columns() = entry.field().columns();
      if (entries == &catalog->labels()) labels.push_back(field.name());
    }
  }
  label_column = absl::StrJoin(labels, ",");
  spec.set_labels(proto::DataSpec::UNUSED);
  return OpenDataset(spec);
}

absl::StatusOr<proto::Surveyed> Survey(const Dataset& dataset, const Share& share) {
  proto::Surveyed surveyed;
  *surveyed.mutable_schema() = dataset.schema();
  surveyed.mutable_notes()->Add(dataset.notes.begin(), dataset.notes.end());
  surveyed.set_classes(dataset.train().description().classes.value_or(0));

  int64_t pieces = 0;
  for (const Reader& reader : dataset.splits) pieces += reader.pieces();
  for (const Reader& reader : dataset.splits) {
    ABSL_RETURN_IF_ERROR(Count(reader, share, pieces, *surveyed.add_splits()));
  }
  return surveyed;
}

absl::StatusOr<proto::Preparation> PlanPreparation(std::span<const proto::Surveyed> shares,
                                                   const std::string& uri,
                                                   const proto::Destination& destination) {
  proto::Preparation plan;
  *plan.mutable_destination() = destination;
  proto::Surveyed& whole = *plan.mutable_survey() = shares.front();
  for (proto::Census& split : *whole.mutable_splits()) split.Clear();

  std::array<LabelCounts, 2> labels;
  if (whole.splits().empty() || whole.splits_size() > std::ssize(labels)) {
    return absl::InternalError("an executor surveyed the wrong number of splits");
  }
  const std::vector<const proto::Field*> fields = FieldsOf(whole.schema());
  std::vector<int> widths(fields.size(), kBytes);
  int64_t summed_bytes = 0;
  for (const proto::Field* field : fields)
    summed_bytes += CountOf(field->dims()) * SizeOf(DType::kFloat32);
  for (const proto::Surveyed& share : shares) {
    if (share.splits_size() != whole.splits_size() ||
        share.schema().SerializeAsString() != whole.schema().SerializeAsString()) {
      return storage::BadFile(uri, "is not the same for all executors; give them the same files");
    }
    for (int split = 0; split < share.splits_size(); ++split) {
      const proto::Census& census = share.splits(split);
      whole.mutable_splits(split)->mutable_piece_samples()->MergeFrom(census.piece_samples());
      JoinableCrc sum = {.value = whole.splits(split).crc32c()};
      sum.Append({.value = census.crc32c(), .bytes = SamplesIn(census) * summed_bytes});
      whole.mutable_splits(split)->set_crc32c(sum.value);
      for (const auto& [label, samples] : census.label_counts()) {
        if (label < 0 || label >= kMaxClasses) {
          return absl::InternalError("an executor counted a label that is out of range");
        }
        labels.at(split).Add(label, samples);
      }
      for (int field = 0; field < std::min<int>(census.widths_size(), std::ssize(widths));
           ++field) {
        widths[field] = std::max(widths[field], census.widths(field));
      }
    }
  }
  if (whole.has_table()) {
    ABSL_RETURN_IF_ERROR(PlanTable(shares, uri, plan));
  }
  const bool classified = !whole.schema().labels().empty();
  for (const int width : widths) {
    plan.add_dtypes(width == kBytes                         ? "U8"
                    : width == kWholeNumbers && !classified ? kInt64
                                                            : kFloat32);
  }
  if (!classified) return plan;
  *plan.mutable_dtypes()->rbegin() = "I32";

  Description input = {.uri = uri};
  if (whole.classes() > 0) input.classes = whole.classes();
  ABSL_ASSIGN_OR_RETURN(const int classes, ClassesOf(input, labels[0]));
  ABSL_RETURN_IF_ERROR(CheckLabels(input, labels[1], classes));
  whole.set_classes(classes);
  return plan;
}

int64_t SamplesIn(const proto::Census& split) {
  return std::reduce(split.piece_samples().begin(), split.piece_samples().end());
}

}  // namespace podring
