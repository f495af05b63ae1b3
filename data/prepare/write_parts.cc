#include "data/prepare/write_parts.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "common/os/parallel.h"
#include "data/discovery/prepared_layout.h"
#include "data/prepare/survey.h"
#include "data/tables/stored_rows.h"

namespace podring {
namespace {

Batch Slice(const Batch& run, Range range) {
  Batch slice = {.size = range.size()};
  for (const Values& field : run.fields) {
    const int64_t bytes = std::ssize(field.bytes) / run.size;
    slice.fields.push_back({.dtype = field.dtype,
                            .bytes = {field.bytes.begin() + range.begin * bytes,
                                      field.bytes.begin() + range.end * bytes}});
  }
  return slice;
}

// For no samples yet.
PartSpec SpecOf(const proto::Preparation& plan) {
  PartSpec spec = {.classes =
                       plan.survey().schema().labels().empty() ? 0 : plan.survey().classes()};
  for (const proto::Field* field : FieldsOf(plan.survey().schema())) {
    TensorType type = {.dtype = ParseDType(plan.dtypes(static_cast<int>(spec.fields.size()))),
                       .dims = {field->dims().begin(), field->dims().end()}};
    if (spec.classified() && spec.fields.empty())
      type.dims = {type.shape().channels, type.shape().height, type.shape().width};
    if (!spec.classified() && type.size() == 1) type.dims.clear();
    spec.fields.push_back(
        {.name = spec.classified() ? "" : field->name(), .type = std::move(type)});
  }
  return spec;
}

// Deals a stretch of a split out to consecutive partitions, in every format at once.
class Dealer {
 public:
  Dealer(const proto::Preparation& plan, std::span<const OutputFormat> formats, int split,
         Range partitions)
      : plan_(plan),
        spec_(SpecOf(plan)),
        formats_(formats),
        split_(split),
        samples_(SamplesIn(plan.survey().splits(split))),
        partitions_(partitions),
        next_(SamplesOf(partitions.begin).begin),
        end_(SamplesOf(partitions.end).begin) {}

  // The samples that are still to come.
  Range wanted() const { return {.begin = next_, .end = end_}; }

  // Takes what it wants of a run that starts at sample `first`.
  template <typename Run>
  absl::Status Take(const Run& run, int64_t first) {
    while (next_ < std::min(end_, first + run.size)) {
      if (parts_.empty()) {
        ABSL_RETURN_IF_ERROR(OpenPartition());
      }
      const int64_t partition_end = SamplesOf(partitions_.begin).end;
      const int64_t stop = std::min(partition_end, first + run.size);
      ABSL_RETURN_IF_ERROR(Append(run, {.begin = next_ - first, .end = stop - first}));
      next_ = stop;
      if (next_ == partition_end) {
        ABSL_RETURN_IF_ERROR(ClosePartition());
      }
    }
    return absl::OkStatus();
  }

  // With fewer samples than partitions, the last are empty.
  absl::Status Finish() {
    while (!partitions_.empty()) {
      ABSL_RETURN_IF_ERROR(OpenPartition());
      ABSL_RETURN_IF_ERROR(ClosePartition());
    }
    return absl::OkStatus();
  }

 private:
  struct Part {
    std::unique_ptr<storage::Writer> file;
    std::unique_ptr<PartWriter> encoder;
    std::unique_ptr<TableWriter> table;  // In its place.
  };

  absl::Status Append(const Batch& run, Range rows) {
    Batch slice = Slice(run, rows);
    for (size_t i = 0; i < slice.fields.size(); ++i)
      slice.fields[i].WidenTo(spec_.fields[i].type.dtype);
    for (const Part& part : parts_) ABSL_RETURN_IF_ERROR(part.encoder->Append(slice));
    return absl::OkStatus();
  }

  absl::Status Append(const RawBatch& run, Range rows) {
    RawBatch slice;
    slice.AddRows(run, rows);
    for (const Part& part : parts_) ABSL_RETURN_IF_ERROR(part.table->Append(slice));
    return absl::OkStatus();
  }

  Range SamplesOf(int64_t partition) const {
    return Range{.end = samples_}.Part(partition, plan_.destination().partitions());
  }

  absl::Status OpenPartition() {
    spec_.samples = SamplesOf(partitions_.begin).size();
    for (const OutputFormat& format : formats_) {
      Part& part = parts_.emplace_back();
      ABSL_ASSIGN_OR_RETURN(part.file, storage::Create(format.Part(StagingRoot(plan_.destination()),
                                                                   split_, partitions_.begin)));
      if (plan_.survey().has_table()) {
        ABSL_ASSIGN_OR_RETURN(
            part.table, format.new_table_writer(RowsFromProto(plan_.survey().table()), *part.file));
      } else {
        ABSL_ASSIGN_OR_RETURN(part.encoder, format.new_writer(spec_, *part.file));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ClosePartition() {
    for (const Part& part : parts_) {
      ABSL_RETURN_IF_ERROR(part.table != nullptr ? part.table->Finish() : part.encoder->Finish());
      ABSL_RETURN_IF_ERROR(part.file->Commit());
    }
    parts_.clear();
    ++partitions_.begin;
    return absl::OkStatus();
  }

  const proto::Preparation& plan_;
  PartSpec spec_;
  std::span<const OutputFormat> formats_;
  int split_;
  int64_t samples_;
  Range partitions_;  // Those that are not yet closed.
  int64_t next_;
  int64_t end_;
  std::vector<Part> parts_;  // Of the open partition, by format.
};

absl::Status Changed(const Description& split) {
  return storage::BadFile(
      split.uri,
      "changed while it was read, or is not the same for all executors; run the job again");
}

// Scans only the pieces that have samples for the dealer. `scan` takes a piece and a sink, and
// `advance` a count of those samples.
absl::Status Deal(const Description& split, const proto::Census& census, Dealer& dealer,
                  const auto& scan, absl::FunctionRef<void(int64_t)> advance) {
  int64_t position = 0;
  for (int piece = 0; !dealer.wanted().empty(); ++piece) {
    const int64_t piece_end = position + census.piece_samples(piece);
    if (piece_end <= dealer.wanted().begin) {
      position = piece_end;
      continue;
    }
    const absl::Status scanned = scan(piece, [&](const auto& run) -> absl::Status {
      const int64_t before = dealer.wanted().size();
      ABSL_RETURN_IF_ERROR(dealer.Take(run, position));
      position += run.size;
      advance(before - dealer.wanted().size());
      return dealer.wanted().empty() ? absl::CancelledError("the rest is another's")
                                     : absl::OkStatus();
    });
    if (absl::IsCancelled(scanned) && dealer.wanted().empty()) break;
    ABSL_RETURN_IF_ERROR(scanned);
    if (position != piece_end) return Changed(split);
  }
  return dealer.Finish();
}

absl::Status WriteSplit(const Description& description, int64_t pieces, int split,
                        const proto::Preparation& plan, const Share& share, const auto& scan) {
  if (pieces != plan.survey().splits(split).piece_samples_size()) return Changed(description);
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(plan.destination()));
  int64_t total = 0;
  for (const proto::Census& census : plan.survey().splits()) total += SamplesIn(census);
  const auto advance = [&](int64_t samples) {
    share.advance(static_cast<double>(samples) / total);
  };

  const Range partitions = share.Of(plan.destination().partitions());
  return ParallelFor(share.threads, share.threads, [&](int64_t thread) {
    Dealer dealer(plan, formats, split, partitions.Part(thread, share.threads));
    return Deal(description, plan.survey().splits(split), dealer, scan, advance);
  });
}

}  // namespace

absl::Status WriteParts(std::span<const StoredSplit> splits, std::span<const TypedColumns> columns,
                        const proto::Preparation& plan, const Share& share) {
  for (int split = 0; split < std::ssize(splits); ++split) {
    const auto scan = [&](int64_t piece, RawSink sink) { return columns[split].Scan(piece, sink); };
    ABSL_RETURN_IF_ERROR(WriteSplit(splits[split].description, splits[split].source->pieces(),
                                    split, plan, share, scan));
  }
  return absl::OkStatus();
}

absl::Status WriteParts(const Dataset& dataset, const proto::Preparation& plan,
                        const Share& share) {
  for (int split = 0; split < std::ssize(dataset.splits); ++split) {
    Reader reader = dataset.splits[split];
    for (int field = 0; field < plan.dtypes_size(); ++field) {
      if (plan.dtypes(field) == kInt64) reader.ReadAsIntegers(field);
    }
    const auto scan = [&](int64_t piece, Source::Sink sink) {
      return reader.Scan(piece, [&](Batch run) {
        for (int field = 0; field < plan.dtypes_size(); ++field) {
          const DType planned = ParseDType(plan.dtypes(field));
          if (WiderOf(planned, run.fields[field].dtype) != planned)
            return Changed(reader.description());
        }
        return sink(std::move(run));
      });
    };
    ABSL_RETURN_IF_ERROR(
        WriteSplit(reader.description(), reader.pieces(), split, plan, share, scan));
  }
  return absl::OkStatus();
}

}  // namespace podring
