#include "data/formats/array/values.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "data/formats/samples.h"

namespace podring {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename From, typename To>
void ConvertFrom(bool big_endian, std::span<const uint8_t> raw, std::span<To> into,
                 int64_t stride) {
  for (size_t i = 0; i < raw.size() / sizeof(From); ++i) {
    std::array<uint8_t, sizeof(From)> bytes{};
    std::memcpy(bytes.data(), &raw[i * sizeof(From)], sizeof(From));
    if (big_endian) std::ranges::reverse(bytes);
    into[i * stride] = static_cast<To>(std::bit_cast<From>(bytes));
  }
}

template <typename To>
void Convert(NumberType type, std::span<const uint8_t> raw, std::span<To> into, int64_t stride) {
  // By kind, then by size.
  static constexpr decltype(&ConvertFrom<uint8_t, To>) kConverters[3][4] = {
      {ConvertFrom<uint8_t>, ConvertFrom<uint16_t>, ConvertFrom<uint32_t>, ConvertFrom<uint64_t>},
      {ConvertFrom<int8_t>, ConvertFrom<int16_t>, ConvertFrom<int32_t>, ConvertFrom<int64_t>},
      {nullptr, ConvertFrom<_Float16>, ConvertFrom<float>, ConvertFrom<double>}};
  const int size = std::countr_zero(static_cast<unsigned>(type.bytes));
  kConverters[static_cast<int>(type.kind)][size](type.big_endian, raw, into, stride);
}

absl::StatusOr<int32_t> FromNumber(double label, int64_t sample) {
  if (label != std::floor(label)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "label %v of sample %d is not a whole number; number the classes from 0", label, sample));
  }
  if (label < 0 || label >= kMaxClasses) {
    return absl::InvalidArgumentError(
        absl::StrFormat("label %.17g of sample %d is out of range 0 to %d; correct it, or number "
                        "the classes from 0",
                        label, sample, kMaxClasses - 1));
  }
  return static_cast<int32_t>(label);
}

absl::StatusOr<int32_t> FromOneHot(std::span<const double> row, int64_t sample) {
  const auto hot = std::ranges::find(row, 1.0);
  if (hot == row.end() || std::ranges::count(row, 0.0) != std::ssize(row) - 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "sample %d has %d numbers for a label, which are not a single 1 among zeros; give each "
        "sample one class",
        sample, row.size()));
  }
  return FromNumber(hot - row.begin(), sample);
}

}  // namespace

void ToFloats(NumberType type, std::span<const uint8_t> raw, std::span<float> into,
              int64_t stride) {
  Convert(type, raw, into, stride);
}

std::optional<int64_t> FindNonFinite(std::span<const float> values) {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad == values.end()) return std::nullopt;
  return bad - values.begin();
}

absl::StatusOr<std::vector<int32_t>> ToLabels(NumberType type, std::span<const uint8_t> raw,
                                              int64_t width, int64_t first) {
  std::vector<double> numbers(raw.size() / type.bytes);
  Convert(type, raw, std::span(numbers), 1);
  std::vector<int32_t> labels(numbers.size() / width);
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const absl::StatusOr<int32_t> label =
        width == 1 ? FromNumber(numbers[i], first + i)
                   : FromOneHot(std::span(numbers).subspan(i * width, width), first + i);
    if (!label.ok()) return label.status();
    labels[i] = *label;
  }
  return labels;
}

absl::StatusOr<std::vector<float>> ToTargets(NumberType type, std::span<const uint8_t> raw,
                                             int64_t width, int64_t first) {
  std::vector<float> targets(raw.size() / type.bytes);
  ToFloats(type, raw, targets);
  const std::optional<int64_t> bad = FindNonFinite(targets);
  if (!bad) return targets;
  return absl::InvalidArgumentError(absl::StrFormat(
      "the label of sample %d has %v as a 32-bit float; fill it in or drop the sample",
      first + *bad / width, targets[*bad]));
}

std::optional<int64_t> ColumnAt(std::string_view position, int64_t columns) {
  int64_t number = 0;
  if (absl::EqualsIgnoreCase(position, "first")) {
    number = 1;
  } else if (absl::EqualsIgnoreCase(position, "last")) {
    number = columns;
  } else if (!absl::SimpleAtoi(position, &number)) {
    return std::nullopt;
  }
  if (number < 1 || number > columns) return std::nullopt;
  return number - 1;
}

}  // namespace podring
