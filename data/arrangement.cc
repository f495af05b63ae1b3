#include "data/arrangement.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "common/text/quoted.h"
#include "storage/uri.h"

namespace podring {
namespace {

using Channels = Description::Channels;

// Nothing if the sizes do not tell.
std::optional<Channels> GuessChannels(std::span<const int> dims) {
  if (dims[0] == 1) return Channels::kFirst;
  if (dims[2] == 1) return Channels::kLast;
  const bool first = dims[0] <= kMostColours;
  if (first == (dims[2] <= kMostColours)) return std::nullopt;
  return first ? Channels::kFirst : Channels::kLast;
}

Arrangement OfDims(std::span<const int> dims, Channels channels) {
  if (dims.size() == 1) return {.shape = {.channels = dims[0]}};
  if (dims.size() == 2) return {.shape = {.channels = 1, .height = dims[0], .width = dims[1]}};
  if (channels == Channels::kLast) {
    return {.shape = {.channels = dims[2], .height = dims[0], .width = dims[1]},
            .interleaved = dims[2]};
  }
  return {.shape = {.channels = dims[0], .height = dims[1], .width = dims[2]}};
}

absl::StatusOr<Arrangement> Guess(const Description& stored) {
  const std::vector<int>& dims = stored.dims;
  if (dims.size() <= 1) {
    const auto features = static_cast<int>(stored.features());
    const auto side = static_cast<int>(std::lround(std::sqrt(features)));
    if (side * side != features) return Arrangement{.shape = {.channels = features}};
    return Arrangement{.shape = {.channels = 1, .height = side, .width = side}, .guessed = true};
  }
  if (dims.size() == 2 || (dims.size() == 3 && stored.channels != Channels::kUnknown)) {
    return OfDims(dims, stored.channels);
  }
  const std::optional<Channels> channels = dims.size() == 3 ? GuessChannels(dims) : std::nullopt;
  if (!channels) {
    return storage::BadFile(stored.uri,
                            absl::StrFormat("has samples of %s, and which size is the channels is "
                                            "unclear; pass --shape CHANNELSxHEIGHTxWIDTH",
                                            absl::StrJoin(dims, "x")));
  }
  Arrangement arrangement = OfDims(dims, *channels);
  arrangement.guessed = arrangement.shape.channels > 1;
  return arrangement;
}

template <typename T>
void Separate(std::vector<uint8_t>& values, int64_t features, int channels) {
  std::vector<uint8_t> planes(values.size());
  const int64_t pixels = features / channels;
  for (size_t sample = 0; sample < values.size(); sample += features * sizeof(T)) {
    const uint8_t* from = &values[sample];
    uint8_t* to = &planes[sample];
    for (int channel = 0; channel < channels; ++channel) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel, to += sizeof(T)) {
        std::memcpy(to, from + (pixel * channels + channel) * sizeof(T), sizeof(T));
      }
    }
  }
  values = std::move(planes);
}

}  // namespace

void Arrangement::Apply(Samples& samples) const {
  if (interleaved == 1) return;
  const auto separate = samples.type == ValueType::kByte ? Separate<uint8_t> : Separate<float>;
  separate(samples.values, shape.size(), interleaved);
}

absl::StatusOr<std::vector<int>> ParseDims(std::string_view text) {
  std::vector<int> dims;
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

absl::StatusOr<Arrangement> Arrange(const Description& stored, std::span<const int> wanted) {
  if (wanted.empty()) return Guess(stored);

  const Channels order =
      wanted.size() == 3 ? GuessChannels(wanted).value_or(Channels::kFirst) : Channels::kFirst;
  Arrangement arrangement = OfDims(wanted, order);
  if (arrangement.shape.size() != stored.features()) {
    return storage::BadFile(
        stored.uri,
        absl::StrFormat("has %d values in each sample, but the shape %s has %d; correct --shape",
                        stored.features(), absl::StrJoin(wanted, "x"), arrangement.shape.size()));
  }
  if (stored.dims.size() != 3) return arrangement;

  // The file has an order of its own, so `wanted` says only what comes of it.
  const auto gives = [&](Channels channels) {
    return OfDims(stored.dims, channels).shape == arrangement.shape;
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
