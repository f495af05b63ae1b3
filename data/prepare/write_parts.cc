#include "data/prepare/write_parts.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "common/os/parallel.h"
#include "data/discovery/prepared_layout.h"
#include "data/prepare/survey.h"

namespace podring {
namespace {

Samples Slice(const Samples& run, Range range) {
  const int64_t bytes = std::ssize(run.values) / run.size();
  return {
      .type = run.type,
      .values = {run.values.begin() + range.begin * bytes, run.values.begin() + range.end * bytes},
      .labels = {run.labels.begin() + range.begin, run.labels.begin() + range.end}};
}

// Deals a stretch of a split out to consecutive partitions, in every format at once.
class Dealer {
 public:
  Dealer(const proto::Preparation& plan, std::span<const OutputFormat> formats, int split,
         Range partitions)
      : plan_(plan),
        formats_(formats),
        split_(split),
        samples_(SamplesIn(plan.survey().splits(split))),
        partitions_(partitions),
        next_(SamplesOf(partitions.begin).begin),
        end_(SamplesOf(partitions.end).begin) {}

  // The samples that are still to come.
  Range wanted() const { return {.begin = next_, .end = end_}; }

  // Takes what it wants of a run that starts at sample `first`.
  absl::Status Take(const Samples& run, int64_t first) {
    while (next_ < std::min(end_, first + run.size())) {
      if (parts_.empty()) {
        ABSL_RETURN_IF_ERROR(OpenPartition());
      }
      const int64_t partition_end = SamplesOf(partitions_.begin).end;
      const int64_t stop = std::min(partition_end, first + run.size());
      Samples slice = Slice(run, {.begin = next_ - first, .end = stop - first});
      if (plan_.floats()) slice.Widen();
      for (const Part& part : parts_) ABSL_RETURN_IF_ERROR(part.encoder->Append(slice));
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
  };

  Range SamplesOf(int64_t partition) const {
    return Range{.end = samples_}.Part(partition, plan_.destination().partitions());
  }

  absl::Status OpenPartition() {
    const PartSpec spec = {.shape = Shape::FromProto(plan_.survey().shape()),
                           .type = plan_.floats() ? ValueType::kFloat : ValueType::kByte,
                           .classes = plan_.survey().classes(),
                           .samples = SamplesOf(partitions_.begin).size()};
    for (const OutputFormat& format : formats_) {
      Part& part = parts_.emplace_back();
      ABSL_ASSIGN_OR_RETURN(part.file, storage::Create(format.Part(StagingRoot(plan_.destination()),
                                                                   split_, partitions_.begin)));
      ABSL_ASSIGN_OR_RETURN(part.encoder, format.new_writer(spec, *part.file));
    }
    return absl::OkStatus();
  }

  absl::Status ClosePartition() {
    for (const Part& part : parts_) {
      ABSL_RETURN_IF_ERROR(part.encoder->Finish());
      ABSL_RETURN_IF_ERROR(part.file->Commit());
    }
    parts_.clear();
    ++partitions_.begin;
    return absl::OkStatus();
  }

  const proto::Preparation& plan_;
  std::span<const OutputFormat> formats_;
  int split_;
  int64_t samples_;
  Range partitions_;  // Those that are not yet closed.
  int64_t next_;
  int64_t end_;
  std::vector<Part> parts_;  // Of the open partition, by format.
};

absl::Status Changed(const Reader& reader) {
  return storage::BadFile(
      reader.description().uri,
      "changed while it was read, or is not the same for all executors; run the job again");
}

// Scans only the pieces that have samples for the dealer. `advance` takes a count of those.
absl::Status Deal(const Reader& reader, const proto::Preparation& plan, const proto::Census& census,
                  Dealer& dealer, absl::FunctionRef<void(int64_t)> advance) {
  if (reader.pieces() != census.piece_samples_size()) return Changed(reader);
  int64_t position = 0;
  for (int piece = 0; !dealer.wanted().empty(); ++piece) {
    const int64_t piece_end = position + census.piece_samples(piece);
    if (piece_end <= dealer.wanted().begin) {
      position = piece_end;
      continue;
    }
    const absl::Status scanned = reader.Scan(piece, [&](const Samples& run) -> absl::Status {
      if (run.type == ValueType::kFloat && !plan.floats()) return Changed(reader);
      const int64_t before = dealer.wanted().size();
      ABSL_RETURN_IF_ERROR(dealer.Take(run, position));
      position += run.size();
      advance(before - dealer.wanted().size());
      return dealer.wanted().empty() ? absl::CancelledError("the rest is another's")
                                     : absl::OkStatus();
    });
    if (absl::IsCancelled(scanned) && dealer.wanted().empty()) break;
    ABSL_RETURN_IF_ERROR(scanned);
    if (position != piece_end) return Changed(reader);
  }
  return dealer.Finish();
}

}  // namespace

absl::Status WriteParts(const Dataset& dataset, const proto::Preparation& plan,
                        const Share& share) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(plan.destination()));
  int64_t total = 0;
  for (const proto::Census& census : plan.survey().splits()) total += SamplesIn(census);
  const auto advance = [&](int64_t samples) {
    share.advance(static_cast<double>(samples) / total);
  };

  const Range partitions = share.Of(plan.destination().partitions());
  for (int split = 0; split < std::ssize(dataset.splits); ++split) {
    ABSL_RETURN_IF_ERROR(ParallelFor(share.threads, share.threads, [&](int64_t thread) {
      Dealer dealer(plan, formats, split, partitions.Part(thread, share.threads));
      return Deal(dataset.splits[split], plan, plan.survey().splits(split), dealer, advance);
    }));
  }
  return absl::OkStatus();
}

}  // namespace podring
