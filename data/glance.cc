#include "data/glance.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "data/formats/label_names.h"

namespace podring {
namespace {

int64_t WidthOf(const Source& source, std::span<const int> columns) {
  int64_t width = 0;
  for (const int column : columns) width += source.description().columns[column].size();
  return width;
}

// "pixel" for "pixel12", and "x" for "3x28".
std::string WithoutDigits(std::string name) {
  std::erase_if(name, absl::ascii_isdigit);
  return name;
}

}  // namespace

std::vector<float> FirstValues(const Source& source, const std::vector<int>& columns,
                               int64_t most_samples) {
  constexpr int64_t kMostValues = 2 << 20;
  const int64_t width = WidthOf(source, columns);
  const int64_t samples = std::min(most_samples, CeilDiv(kMostValues, width));
  std::vector<float> values;
  const auto take = [&](Batch run) {
    run.fields[0].WidenTo(DType::kFloat32);
    const std::span<const float> more = run.fields[0].as<float>();
    values.insert(values.end(), more.begin(), more.end());
    return std::ssize(values) < samples * width ? absl::OkStatus() : absl::CancelledError();
  };
  const Selection selection = {{.columns = columns}};
  for (int64_t piece = 0; piece < source.pieces() && source.Scan(piece, selection, take).ok();)
    ++piece;
  values.resize(std::min(std::ssize(values), samples * width));
  return values;
}

std::vector<int> FindRowNumbers(const Source& source, std::span<const int> candidates) {
  constexpr int64_t kFewestCounted = 16;
  const std::vector<Column>& columns = source.description().columns;
  const auto is_id = [&](int column) { return IsNamed(columns[column].name, {"id", "index"}); };
  std::vector<int> found;
  std::vector<int> numbers;
  for (const int column : candidates) {
    if (columns[column].name.empty() || !columns[column].dims.empty()) continue;
    if (columns[column].fault.empty()) numbers.push_back(column);
    if (!columns[column].fault.empty() && is_id(column)) found.push_back(column);
  }
  if (numbers.empty()) return found;

  const std::vector<float> values = FirstValues(source, numbers);
  const int64_t rows = std::ssize(values) / std::ssize(numbers);
  for (size_t i = 0; i < numbers.size(); ++i) {
    std::set<float> distinct;
    bool counts = rows >= kFewestCounted && (values[i] == 0 || values[i] == 1);
    for (int64_t row = 0; row < rows && (counts || is_id(numbers[i])); ++row) {
      const float value = values[row * numbers.size() + i];
      counts = counts && value == values[i] + row;
      // Ids that a float cannot tell apart are taken to differ.
      distinct.insert(std::abs(value) < 1 << 24 ? value : -1.5F - row);
    }
    if (counts || (is_id(numbers[i]) && std::ssize(distinct) == rows)) found.push_back(numbers[i]);
  }
  return found;
}

PixelEvidence LookForPixels(const Source& source, const std::vector<int>& columns) {
  constexpr int64_t kFewestPixels = 256;
  constexpr float kBright = 128;
  const std::vector<Column>& all = source.description().columns;
  const int64_t count = WidthOf(source, columns);
  const std::string stem = WithoutDigits(all[columns.front()].name);
  const auto is_alike = [&](int column) { return WithoutDigits(all[column].name) == stem; };
  if (count < kFewestPixels || !std::ranges::all_of(columns, is_alike)) return {};

  const std::vector<float> values = FirstValues(source, columns);
  const auto is_byte = [](float value) {
    return value >= 0 && value <= 255 && value == std::trunc(value);
  };
  const bool pixels = !values.empty() && std::ranges::all_of(values, is_byte) &&
                      std::ranges::max(values) >= kBright;
  const int64_t side = std::llround(std::sqrt(count));
  return {.pixels = pixels, .square = pixels && side * side == count};
}

void SummarizeLabels(const Source& source, const std::vector<int>& columns,
                     proto::Catalog::Entry& entry) {
  const std::vector<float> values = FirstValues(source, columns, /*most_samples=*/1 << 16);
  const int64_t size = WidthOf(source, columns);
  bool one_hot = size > 1;
  for (int64_t first = 0; one_hot && first < std::ssize(values); first += size) {
    const std::span<const float> row = std::span(values).subspan(first, size);
    one_hot = std::ranges::count(row, 1.0F) == 1 && std::ranges::count(row, 0.0F) == size - 1;
  }
  entry.set_whole(
      std::ranges::all_of(values, [](float value) { return value == std::trunc(value); }));
  if (!values.empty()) {
    entry.set_least(std::ranges::min(values));
    entry.set_most(std::ranges::max(values));
  }
  entry.set_classes(
      one_hot || (size == 1 && entry.whole() && entry.least() >= 0 && entry.most() < kMaxClasses));
}

}  // namespace podring
