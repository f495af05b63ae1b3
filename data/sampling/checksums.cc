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

uint32_t Joined(std::span<const JoinableCrc> sums) {
  JoinableCrc joined;
  for (const JoinableCrc& sum : sums) joined.Append(sum);
  return joined.value;
}

absl::StatusOr<uint32_t> SumSpread(const Reader& reader, const Split& split,
                                   std::span<const TensorType> types) {
  std::vector<int64_t> indices(std::min(kSpreadSamples, split.size()));
  for (int64_t i = 1; i < std::ssize(indices); ++i)
    indices[i] = i * (split.size() - 1) / (std::ssize(indices) - 1);
  const int64_t at_once = CeilDiv(2 * kRunBytes, BytesOf(types) + reader.encoded_bytes());
  JoinableCrc sum;
  Fetched fetched;
  for (std::span<const int64_t> rest = indices; !rest.empty();) {
    const std::span<const int64_t> some = rest.first(std::min(at_once, std::ssize(rest)));
    rest = rest.subspan(some.size());
    ABSL_RETURN_IF_ERROR(split.Fetch(some, fetched));
    for (const Sample& sample : fetched.samples) {
      for (size_t field = 0; field < types.size(); ++field) {
        if (reader.selection()[field].encoded) {
          sum.Add<char>(sample.batch->fields[field].images[sample.row].bytes);
        } else {
          sum.Add(std::span(sample.values(field, types[field].bytes()), types[field].bytes()));
        }
      }
    }
  }
  return sum.value;
}

// None if that costs too much.
absl::StatusOr<std::optional<SampleSums>> SumLabels(const Reader& reader,
                                                    std::span<const TensorType> types) {
  const int inputs = reader.schema().inputs_size();
  const int64_t size = reader.description().samples.value_or(0);
  const int64_t label_bytes = BytesOf(types.subspan(inputs));
  if (reader.selection().back().encoded) return std::nullopt;
  // Counting the classes reads as much, wherever the labels are.
  const bool counted = reader.has_classes() && !reader.description().classes;
  if (!counted &&
      (!reader.description().columns_apart || size * label_bytes > AffordableBytes(reader)))
    return std::nullopt;
  SampleSums sums;
  ABSL_RETURN_IF_ERROR(reader.ScanLabels([&](Batch run) {
    run.WidenTo(types);
    sums.Add(run);
    return absl::OkStatus();
  }));
  return sums;
}

}  // namespace

void SampleSums::Add(const Batch& run) {
  fields.resize(run.fields.size());
  for (size_t field = 0; field < fields.size(); ++field) {
    fields[field].Add<uint8_t>(run.fields[field].bytes);
    for (const EncodedImage& image : run.fields[field].images) fields[field].Add<char>(image.bytes);
  }
  samples += run.size;
}

void SampleSums::Append(const SampleSums& next) {
  fields.resize(std::max(fields.size(), next.fields.size()));
  for (size_t field = 0; field < next.fields.size(); ++field)
    fields[field].Append(next.fields[field]);
  samples += next.samples;
}

// Stored checksums count a class of 0 for each sample that has none.
uint32_t SampleSums::Combined(bool has_classes) const {
  auto combined = static_cast<uint32_t>(
      absl::ExtendCrc32cByZeroes({}, has_classes ? 0 : samples * sizeof(int32_t)));
  for (const JoinableCrc& field : fields) combined ^= field.value;
  return combined;
}

absl::StatusOr<std::optional<SampleSums>> SumIfAffordable(const Reader& reader,
                                                          std::span<const TensorType> types,
                                                          int threads) {
  const Description& description = reader.description();
  // Opening each of many files takes long, and their sizes stand in for their contents.
  if ((reader.encoded_bytes() > 0 && description.file_sizes_crc32c) ||
      description.samples.value_or(0) * (BytesOf(types) + reader.encoded_bytes()) >
          AffordableBytes(reader))
    return std::nullopt;
  std::vector<SampleSums> pieces(reader.pieces());
  ABSL_RETURN_IF_ERROR(ParallelFor(reader.pieces(), threads, [&](int64_t piece) {
    return reader.Scan(piece, [&](Batch run) {
      run.WidenTo(types);
      pieces[piece].Add(run);
      return absl::OkStatus();
    });
  }));
  SampleSums whole;
  for (const SampleSums& piece : pieces) whole.Append(piece);
  return whole;
}

absl::StatusOr<proto::SplitChecksums> ChecksumsOf(const Reader& reader, const Split& split,
                                                  std::span<const TensorType> types,
                                                  const std::optional<SampleSums>& whole) {
  proto::SplitChecksums checksums;
  ABSL_ASSIGN_OR_RETURN(const uint32_t spread, SumSpread(reader, split, types));
  checksums.set_spread(spread);

  const bool labelled = !reader.schema().labels().empty();
  std::optional<SampleSums> sums = whole;
  if (labelled && !sums) {
    ABSL_ASSIGN_OR_RETURN(sums, SumLabels(reader, types));
  }
  if (sums) sums->fields.resize(types.size());
  const int inputs = reader.schema().inputs_size();
  if (sums && whole) checksums.set_values(Joined(std::span(sums->fields).first(inputs)));
  if (sums && labelled) checksums.set_labels(Joined(std::span(sums->fields).subspan(inputs)));

  const Description& description = reader.description();
  if (description.prepared_crc32c) checksums.set_prepared(*description.prepared_crc32c);
  if (description.file_sizes_crc32c) checksums.set_file_sizes(*description.file_sizes_crc32c);
  return checksums;
}

}  // namespace podring
