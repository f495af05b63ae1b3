#include "data/arrangement.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <cstring>
#include <optional>
#include <utility>

#include "common/text/quoted.h"
#include "storage/uri.h"

namespace podring {
namespace {

using Channels = Column::Channels;

// Nothing if the sizes do not tell.
std::optional<Channels> GuessChannels(absl::Span<const int64_t> dims) {
  if (dims[0] == 1) return Channels::kFirst;
  if (dims[2] == 1) return Channels::kLast;
  const bool first = dims[0] <= kMostColours;
  if (first == (dims[2] <= kMostColours)) return std::nullopt;
  return first ? Channels::kFirst : Channels::kLast;
}

Arrangement OfDims(absl::Span<const int64_t> dims, Channels channels) {
  Arrangement arrangement = {.dims = {dims.begin(), dims.end()}};
  if (dims.size() == 2) arrangement.dims = {1, dims[0], dims[1]};
  if (dims.size() == 3 && channels == Channels::kLast) {
    arrangement = {.dims = {dims[2], dims[0], dims[1]}, .interleaved = dims[2]};
  }
  if (dims.size() <= 3) arrangement.dims = DimsOfShape(ShapeOfDims(arrangement.dims));
  return arrangement;
}

absl::StatusOr<Arrangement> Guess(const Column& stored, absl::Span<const int64_t> expected,
                                  bool lone, const std::string& uri) {
  const std::vector<int64_t>& dims = stored.dims;
  if (dims.size() != 3 || stored.channels != Channels::kUnknown)
    return OfDims(dims, stored.channels);
  const std::optional<Channels> channels = GuessChannels(dims);
  if (dims == expected || (!channels && !lone)) return OfDims(dims, Channels::kFirst);
  if (!channels) {
    return storage::BadFile(uri,
                            absl::StrFormat("has samples of %s, and which size is the channels is "
                                            "unclear; pass --shape CHANNELSxHEIGHTxWIDTH",
                                            DimsText(dims)));
  }
  Arrangement arrangement = OfDims(dims, *channels);
  arrangement.guessed = lone && arrangement.dims.front() > 1;
  return arrangement;
}

template <typename T>
void Separate(std::vector<uint8_t>& values, int64_t features, int64_t channels) {
  std::vector<uint8_t> planes(values.size());
  const int64_t pixels = features / channels;
  for (size_t sample = 0; sample < values.size(); sample += features * sizeof(T)) {
    const uint8_t* from = &values[sample];
    uint8_t* to = &planes[sample];
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel, to += sizeof(T)) {
        std::memcpy(to, from + (pixel * channels + channel) * sizeof(T), sizeof(T));
      }
    }
  }
  values = std::move(planes);
}

}  // namespace

void Arrangement::Apply(Values& values) const {
  if (interleaved == 1) return;
  const auto separate = values.dtype == DType::kUInt8     ? Separate<uint8_t>
                        : values.dtype == DType::kFloat32 ? Separate<float>
                                                          : Separate<int64_t>;
  separate(values.bytes, CountOf(dims), interleaved);
}

absl::StatusOr<std::vector<int64_t>> ParseDims(std::string_view text) {
  std::vector<int64_t> dims;
  int64_t features = 1;
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar("xX,"))) {
    int size = 0;
    if (!absl::SimpleAtoi(word, &size) || size < 1 || dims.size() == 3 ||
        features * size > kMaxFeatures) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--shape needs sizes such as 784, 28x28 or 3x32x32, of at most %d values in all, not %s",
          kMaxFeatures, Quoted(text)));
    }
    features *= size;
    dims.push_back(size);
  }
  return dims;
}

absl::StatusOr<Arrangement> Arrange(const Column& stored, absl::Span<const int64_t> shape,
                                    absl::Span<const int64_t> expected, bool lone,
                                    const std::string& uri) {
  if (shape.empty()) return Guess(stored, expected, lone, uri);
  const Channels order =
      shape.size() == 3 ? GuessChannels(shape).value_or(Channels::kFirst) : Channels::kFirst;
  Arrangement arrangement = OfDims(shape, order);
  if (CountOf(shape) != stored.size()) {
    return storage::BadFile(
        uri,
        absl::StrFormat("has %d values in each sample, but the shape %s has %d; correct --shape",
                        stored.size(), DimsText(shape), CountOf(shape)));
  }
  if (stored.dims.size() != 3) return arrangement;

  // The file has an order of its own, so `shape` says only what comes of it.
  const auto gives = [&](Channels channels) {
    return OfDims(stored.dims, channels).dims == arrangement.dims;
  };
  Channels channels = stored.channels;
  if (channels == Channels::kUnknown) {
    channels = GuessChannels(stored.dims).value_or(Channels::kFirst);
    if (gives(Channels::kLast)) channels = Channels::kLast;
    if (gives(Channels::kFirst)) channels = Channels::kFirst;
  }
  arrangement.interleaved = OfDims(stored.dims, channels).interleaved;
  return arrangement;
}

}  // namespace podring
