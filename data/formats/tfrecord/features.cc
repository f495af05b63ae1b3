#include "data/formats/tfrecord/features.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "data/formats/images/blobs.h"
#include "data/formats/images/raw_bytes.h"
#include "data/formats/label_names.h"

namespace podring::tfrecord {
namespace {

// Puts "pixel2" before "pixel10".
struct NameOrder {
  bool operator()(std::string_view left, std::string_view right) const {
    const auto key = [](std::string_view name) {
      return std::tuple(name.substr(0, name.find_last_not_of("0123456789") + 1), name.size(), name);
    };
    return key(left) < key(right);
  }
};

using Features = std::map<std::string_view, const Feature*, NameOrder>;

int64_t CountNumbers(const Feature& feature) {
  return feature.has_float_list() ? feature.float_list().value_size()
                                  : feature.int64_list().value_size();
}

// The value of a feature such as "height", or 0.
int64_t FindSize(const Features& features, std::initializer_list<std::string_view> words) {
  for (const auto& [name, feature] : features) {
    if (IsNamed(name, words) && feature->int64_list().value_size() == 1) {
      const int64_t size = feature->int64_list().value(0);
      return size > 0 && size <= kMaxFeatures ? size : 0;
    }
  }
  return 0;
}

// Gives a flat array the sides that other features name, if they fit it.
void ShapeAsImage(const Features& features, Column& column) {
  const int64_t height = FindSize(features, {"height", "rows"});
  const int64_t width = FindSize(features, {"width", "cols", "columns"});
  const int64_t depth = FindSize(features, {"depth", "channels"});
  const int64_t plane = height * width;
  const int64_t per_pixel = plane > 0 && column.size() % plane == 0 ? column.size() / plane : 0;
  if (depth > 0 ? per_pixel == depth : per_pixel == 1 || per_pixel == 3) {
    column.dims = {height, width, per_pixel};
    column.channels = Column::Channels::kLast;
    if (column.fault.starts_with("seems")) column.fault.clear();
  } else if (column.bytes && column.fault.empty() && per_pixel > std::max<int64_t>(depth, 1)) {
    column.fault = "seems to have numbers of several bytes each; write a list of them";
  }
}

Column DescribeFeature(std::string_view name, const Feature& feature) {
  Column column = {.name = std::string(name), .integers = feature.has_int64_list()};
  const int64_t count = CountNumbers(feature);
  const std::string* bytes = OnlyBytes(feature);
  // Text, such as the name of a file, has no control characters.
  if (bytes != nullptr &&
      (IsFeaturesName(name) || std::ranges::any_of(*bytes, absl::ascii_iscntrl))) {
    DescribeBlob(*bytes, column);
  } else if (count == 0) {
    column.fault = feature.has_bytes_list() ? "holds text, not numbers" : "has no numbers";
  } else if (count > kMaxFeatures) {
    column.fault = absl::StrCat("has ", count, " values, more than the limit of ", kMaxFeatures,
                                "; write one sample in each record");
  } else if (count > 1) {
    column.dims = {count};
  }
  return column;
}

}  // namespace

std::vector<Column> DescribeFeatures(const proto::Example& example) {
  Features features;
  for (const auto& entry : example.features().feature()) features[entry.key()] = &entry.value();
  std::vector<Column> columns;
  std::vector<Column*> arrays;
  columns.reserve(features.size());
  for (const auto& [name, feature] : features) {
    Column& column = columns.emplace_back(DescribeFeature(name, *feature));
    if (column.dims.empty() || !FindLabelNames({&name, 1}).empty()) continue;
    if (column.dims.size() == 1) ShapeAsImage(features, column);
    arrays.push_back(&column);
  }
  // The numbers beside it then say what it is, as a height and a width do.
  if (arrays.size() == 1) arrays.front()->role = Column::Role::kSamples;
  return columns;
}

const std::string* OnlyBytes(const Feature& feature) {
  return feature.bytes_list().value_size() == 1 ? &feature.bytes_list().value(0) : nullptr;
}

std::optional<std::string> AppendFeature(const Feature& feature, const Column& column,
                                         proto::Field::Type type, Values& into) {
  if (const std::string* bytes = OnlyBytes(feature); bytes != nullptr || column.image_bits != 0) {
    if (column.dims.empty() || bytes == nullptr ||
        (column.image_bits == 0 && !FindEncoding(*bytes).empty())) {
      return "has text or an encoded file, unlike in the first record; write every record alike";
    }
    return AppendBlob(*bytes, column, type, into);
  }
  if (CountNumbers(feature) != column.size()) {
    return absl::StrCat("has ", CountNumbers(feature), " values, but the first record has ",
                        column.size(), "; give every sample the same size");
  }
  const Cells cells = feature.has_float_list() ? Cells::Of<float>(feature.float_list().value())
                                               : Cells::Of<int64_t>(feature.int64_list().value());
  const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, type, into);
  return misfit ? std::optional(misfit->complaint) : std::nullopt;
}

}  // namespace podring::tfrecord
