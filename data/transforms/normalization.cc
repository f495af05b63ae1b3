#include "data/transforms/normalization.h"

#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <type_traits>

#include "common/text/counted.h"

namespace podring {
namespace {

constexpr double kByteDivisor = 255;
constexpr double kSixteenBitDivisor = 65535;
constexpr uint8_t kDimmestImage = 32;  // Of 255.

// One input of a dataset.
struct InputData {
  const LoadedData& all;
  int index;
  const proto::Field& field = all.schema.inputs(index);
  Shape shape = ShapeOf(field);
  bool bytes = all.types[index].dtype == DType::kUInt8;
  bool sixteen_bit = field.sixteen_bit();
  const Split* train = all.train.get();
};

// Visits its values in each training sample in order, for as long as `visit` returns true.
absl::Status VisitTraining(const InputData& data, absl::FunctionRef<bool(const uint8_t*)> visit) {
  const int64_t bytes = data.all.types[data.index].bytes();
  const int64_t at_once =
      CeilDiv(4 * kRunBytes, data.all.bytes_with_labels() + int64_t{sizeof(Sample)});
  std::vector<int64_t> indices;
  Fetched fetched;
  for (int64_t first = 0; first < data.train->size(); first += at_once) {
    indices.resize(std::min(at_once, data.train->size() - first));
    std::iota(indices.begin(), indices.end(), first);
    ABSL_RETURN_IF_ERROR(data.train->Fetch(indices, fetched));
    if (!std::ranges::all_of(fetched.samples, visit, [&](const Sample& sample) {
          return sample.values(data.index, bytes);
        }))
      break;
  }
  return absl::OkStatus();
}

// Of a channel's distances from its first value. Those keep their precision when the mean is far
// from 0, and are exactly 0 in a constant channel.
struct ChannelSums {
  double origin = 0;
  double distances = 0;
  double squares = 0;

  template <typename Value>
  void Add(std::span<const Value> plane) {
    using Sum = std::conditional_t<std::is_integral_v<Value>, int64_t, double>;
    Sum sum = 0;
    Sum sum_of_squares = 0;
    for (const Value value : plane) {
      const Sum distance = value - static_cast<Sum>(origin);
      sum += distance;
      sum_of_squares += distance * distance;
    }
    distances += sum;
    squares += sum_of_squares;
  }
};

// A batch is computed in float32, with denormals flushed to zero.
bool CanDivideBy(double value) { return value > 0 && std::isnormal(static_cast<float>(value)); }

template <typename Value>
absl::Status Standardize(const InputData& data, proto::Normalization& normalization) {
  if (data.train->size() == 0) {
    return absl::InvalidArgumentError(
        "--normalize standard needs a training split to measure; give the mean and std instead");
  }
  const int64_t plane = data.shape.plane();
  std::vector<ChannelSums> channels(data.shape.channels);
  bool first = true;
  ABSL_RETURN_IF_ERROR(VisitTraining(data, [&](const uint8_t* sample) {
    const auto* values = reinterpret_cast<const Value*>(sample);
    for (ChannelSums& channel : channels) {
      if (first) channel.origin = *values;
      channel.Add(std::span(values, plane));
      values += plane;
    }
    first = false;
    return true;
  }));
  const auto count = static_cast<double>(data.train->size() * plane);
  for (const ChannelSums& channel : channels) {
    const double shift = channel.distances / count;
    const double variance = std::max(channel.squares / count - shift * shift, 0.0);
    const double deviation = std::sqrt(variance) / normalization.divisor();
    normalization.add_mean((channel.origin + shift) / normalization.divisor());
    normalization.add_std(CanDivideBy(deviation) ? deviation : 1);
  }
  return absl::OkStatus();
}

absl::Status CheckNumbers(const proto::Normalization& normalization, const Shape& shape) {
  for (const int count : {normalization.mean_size(), normalization.std_size()}) {
    // Flat data may be for a model that was trained on images, or the other way round.
    const bool fits = normalization.divisor() != 0 && count > 0 && shape.size() % count == 0 &&
                      normalization.mean_size() == normalization.std_size();
    if (count == 1 || count == shape.channels || fits) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--normalize has %d of mean and %d of std, but samples of %v have %s; give one "
        "of each, or one for each channel",
        normalization.mean_size(), normalization.std_size(), shape,
        Counted(shape.channels, "channel")));
  }
  for (const double mean : normalization.mean()) {
    if (std::isfinite(static_cast<float>(mean))) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("--normalize needs a mean that is a finite 32-bit float, not %g", mean));
  }
  for (const double deviation : normalization.std()) {
    if (CanDivideBy(deviation)) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--normalize needs a std that is a positive 32-bit float, not %g", deviation));
  }
  return absl::OkStatus();
}

// The largest training value, or else the first that reaches `enough`.
template <typename Value>
absl::StatusOr<double> Brightest(const InputData& data, double enough) {
  double brightest = 0;
  ABSL_RETURN_IF_ERROR(VisitTraining(data, [&](const uint8_t* sample) {
    const std::span values(reinterpret_cast<const Value*>(sample), data.shape.size());
    brightest = std::max<double>(brightest, std::ranges::max(values));
    return brightest < enough;
  }));
  return brightest;
}

// Whether they are 16-bit images from a sensor with fewer bits, which scaling would leave black.
absl::StatusOr<bool> HasUnusedBits(const InputData& data) {
  if (!data.sixteen_bit || data.train->size() == 0) return false;
  if (data.bytes) return true;
  constexpr double kEnough = 1 << 14;
  ABSL_ASSIGN_OR_RETURN(const double brightest, Brightest<float>(data, kEnough));
  return brightest < kEnough;
}

absl::Status CheckSaved(const proto::Normalization& saved, const InputData& data) {
  if (!CanDivideBy(saved.divisor())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the model's normalization has the divisor %g, so its file is damaged; copy it again",
        saved.divisor()));
  }
  if (data.sixteen_bit) return absl::OkStatus();
  if (data.bytes && saved.divisor() == kSixteenBitDivisor) {
    return absl::InvalidArgumentError(
        "the model was trained on 16-bit images, but this data's values are bytes; give it 16-bit "
        "images");
  }
  // Floats for a model of bytes have most likely been scaled already.
  if (!data.bytes && saved.divisor() == kByteDivisor) {
    return absl::InvalidArgumentError(
        "the model was trained on bytes, but this data's values are not all whole numbers from 0 "
        "to 255; give them unscaled, as the training data was");
  }
  return absl::OkStatus();
}

}  // namespace

proto::Normalization NoNormalization() {
  proto::Normalization none;
  none.set_kind(proto::Normalization::NONE);
  none.set_divisor(1);
  none.add_mean(0);
  none.add_std(1);
  return none;
}

absl::StatusOr<proto::Normalization> ResolveNormalization(const proto::Normalization& asked,
                                                          const LoadedData& all, int input) {
  using proto::Normalization;
  const InputData data = {.all = all, .index = input};
  if (asked.divisor() != 0) {
    ABSL_RETURN_IF_ERROR(CheckSaved(asked, data));
    ABSL_RETURN_IF_ERROR(CheckNumbers(asked, data.shape));
    Normalization saved = asked;
    // White is white at either depth.
    if (data.sixteen_bit && saved.divisor() == kByteDivisor) saved.set_divisor(kSixteenBitDivisor);
    return saved;
  }

  const bool may_be_pixels =
      data.field.pixels() || asked.otherwise() == Normalization::BYTES_AS_PIXELS;
  const bool pixels = (data.bytes && may_be_pixels) || data.sixteen_bit;
  Normalization resolved;
  resolved.set_kind(asked.kind());
  resolved.set_divisor(!pixels ? 1 : data.sixteen_bit ? kSixteenBitDivisor : kByteDivisor);
  if (asked.kind() == Normalization::AUTO) {
    ABSL_ASSIGN_OR_RETURN(const bool dark, HasUnusedBits(data));
    if (!may_be_pixels) resolved.set_kind(Normalization::NONE);
    if (dark || (!pixels && asked.otherwise() == Normalization::STANDARDIZED))
      resolved.set_kind(Normalization::STANDARD);
  }
  if (resolved.kind() == Normalization::NONE) return NoNormalization();
  if (asked.kind() == Normalization::GIVEN) {
    ABSL_RETURN_IF_ERROR(CheckNumbers(asked, data.shape));
    *resolved.mutable_mean() = asked.mean();
    *resolved.mutable_std() = asked.std();
  } else if (resolved.kind() == Normalization::STANDARD) {
    ABSL_RETURN_IF_ERROR(data.bytes ? Standardize<uint8_t>(data, resolved)
                                    : Standardize<float>(data, resolved));
  } else {
    resolved.add_mean(pixels ? 0.5 : 0);
    resolved.add_std(pixels ? 0.5 : 1);
  }
  return resolved;
}

std::vector<std::string> NormalizationNotes(const proto::Normalization& asked,
                                            const LoadedData& all) {
  const InputData data = {.all = all, .index = 0};
  if (asked.kind() != proto::Normalization::AUTO || data.sixteen_bit || !data.field.pixels())
    return {};
  if (asked.divisor() == 1 && data.bytes) {
    return {
        "the model was trained on floats, but these values are all whole numbers from 0 to 255; "
        "they are used unscaled, so check that they have the training data's units"};
  }
  if (asked.divisor() != 0) return {};
  if (all.widened) {
    return {
        "the test or validation split's values are not all bytes, so no split is scaled as pixels; "
        "check that all have the same units"};
  }
  if (!data.bytes && asked.otherwise() != proto::Normalization::STANDARDIZED) {
    return {
        "the values are not all bytes, so they are used as they are, unscaled; --normalize "
        "standard would standardize them"};
  }
  if (!data.bytes || !data.train->held() || data.train->size() == 0) return {};
  // Such as flags or counts, which scaling presses together.
  const absl::StatusOr<double> brightest = Brightest<uint8_t>(data, kDimmestImage);
  if (!brightest.ok() || *brightest >= kDimmestImage) return {};
  return {absl::StrFormat(
      "no value is above %g, but whole numbers are scaled as pixels from 0 to 255, so the model "
      "may learn slowly; pass --normalize standard",
      *brightest)};
}

}  // namespace podring
