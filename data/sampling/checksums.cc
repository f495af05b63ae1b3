#include "data/sampling/checksums.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <span>
#include <vector>

#include "common/os/parallel.h"
#include "common/range.h"
#include "storage/uri.h"

namespace podring {
namespace {

// Stored checksums depend on this count.
constexpr int64_t kSpreadSamples = 64;

// What an executor reads in a second or two.
int64_t AffordableBytes(const Reader& reader) {
  return int64_t{storage::IsRemote(reader.description().uri) ? 256 : 1024} << 20;
}

int64_t LabelBytes(const Reader& reader) {
  return std::max<int64_t>(reader.target_size(), 1) * SizeOf(ValueType::kFloat);
}

absl::StatusOr<uint32_t> SumSpread(const Split& split, int64_t value_bytes, int64_t target_size) {
  std::vector<int64_t> indices(std::min(kSpreadSamples, split.size()));
  for (int64_t i = 1; i < std::ssize(indices); ++i) {
    indices[i] = i * (split.size() - 1) / (std::ssize(indices) - 1);
  }
  const int64_t at_once = CeilDiv(2 * kRunBytes, value_bytes);
  JoinableCrc sum;
  Fetched fetched;
  for (std::span<const int64_t> rest = indices; !rest.empty();) {
    const std::span<const int64_t> some = rest.first(std::min(at_once, std::ssize(rest)));
    rest = rest.subspan(some.size());
    ABSL_RETURN_IF_ERROR(split.Fetch(some, fetched));
    for (const Sample& sample : fetched.samples) {
      sum.Add(std::span(sample.values, value_bytes));
      sum.Add(std::span(&sample.label, 1));
      sum.Add(std::span(sample.target, target_size));
    }
  }
  return sum.value;
}

absl::StatusOr<SampleSums> SumLabels(const Reader& reader) {
  const RandomAccessSource& source = *reader.random_access();
  const int64_t at_once = CeilDiv(kRunBytes, LabelBytes(reader));
  SampleSums sums;
  for (int64_t first = 0; first < source.size(); first += at_once) {
    const Range range = {.begin = first, .end = std::min(first + at_once, source.size())};
    Samples run;
    if (reader.target_size() > 0) {
      ABSL_ASSIGN_OR_RETURN(run.targets, source.ReadTargets(range));
    } else {
      ABSL_ASSIGN_OR_RETURN(run.labels, source.ReadLabels(range));
    }
    sums.Add(run);
  }
  return sums;
}

bool LabelsAreAffordable(const Reader& reader) {
  const Description& split = reader.description();
  // Counting the classes reads as much, wherever the labels are.
  if (reader.target_size() == 0 && !split.classes) return true;
  return split.labels_apart &&
         reader.random_access()->size() * LabelBytes(reader) <= AffordableBytes(reader);
}

}  // namespace

void SampleSums::Add(const Samples& run) {
  values.Add<uint8_t>(run.values);
  labels.Add<int32_t>(run.labels);
  targets.Add<float>(run.targets);
}

void SampleSums::Append(const SampleSums& next) {
  values.Append(next.values);
  labels.Append(next.labels);
  targets.Append(next.targets);
}

absl::StatusOr<std::optional<SampleSums>> SumIfAffordable(const Reader& reader, ValueType type,
                                                          int threads) {
  const int64_t sample_bytes = reader.shape().size() * SizeOf(type) + LabelBytes(reader);
  if (reader.random_access()->size() * sample_bytes > AffordableBytes(reader)) return std::nullopt;
  std::vector<SampleSums> pieces(reader.pieces());
  ABSL_RETURN_IF_ERROR(ParallelFor(reader.pieces(), threads, [&](int64_t piece) {
    return reader.Scan(piece, [&](Samples run) {
      if (type == ValueType::kFloat) run.Widen();
      pieces[piece].Add(run);
      return absl::OkStatus();
    });
  }));
  SampleSums whole;
  for (const SampleSums& piece : pieces) whole.Append(piece);
  return whole;
}

absl::StatusOr<proto::SplitChecksums> ChecksumsOf(const Reader& reader, const Split& split,
                                                  ValueType type, bool labelled,
                                                  const std::optional<SampleSums>& whole) {
  proto::SplitChecksums checksums;
  ABSL_ASSIGN_OR_RETURN(
      const uint32_t spread,
      SumSpread(split, reader.shape().size() * SizeOf(type), reader.target_size()));
  checksums.set_spread(spread);
  if (whole) checksums.set_values(whole->values.value);

  std::optional<SampleSums> labels = whole;
  if (labelled && !labels && LabelsAreAffordable(reader)) {
    ABSL_ASSIGN_OR_RETURN(labels, SumLabels(reader));
  }
  if (labelled && labels) {
    checksums.set_labels(reader.target_size() > 0 ? labels->targets.value : labels->labels.value);
  }
  const Description& description = reader.description();
  if (description.prepared_crc32c) checksums.set_prepared(*description.prepared_crc32c);
  if (description.file_sizes_crc32c) checksums.set_file_sizes(*description.file_sizes_crc32c);
  return checksums;
}

}  // namespace podring
