#include "data/formats/tfrecord/schema.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <map>
#include <span>
#include <tuple>

#include "common/text/quoted.h"
#include "data/formats/images/codec.h"
#include "data/formats/label_names.h"
#include "data/formats/name_list.h"
#include "data/formats/raw_bytes.h"
#include "data/formats/record_parts.h"

namespace podring::tfrecord {
namespace {

using Names = std::vector<std::string_view>;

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

template <typename... Pieces>
absl::Status Complain(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Whether the name, or its end as in "image/height", is one of the words.
bool IsNamed(std::string_view name, std::initializer_list<std::string_view> words) {
  name.remove_prefix(name.rfind('/') + 1);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return absl::EqualsIgnoreCase(name, word); });
}

bool IsUsualArrayName(std::string_view name) {
  return IsNamed(name,
                 {"image", "image_raw", "img", "img_raw", "encoded", "pixels", "features", "x"});
}

bool IsArray(std::string_view name, const Feature& feature) {
  const std::string* bytes = OnlyBytes(feature);
  if (bytes == nullptr) return CountNumbers(feature) > 1;
  // Text, such as the name of a file, has no control characters.
  return !bytes->empty() &&
         (IsUsualArrayName(name) || std::ranges::any_of(*bytes, absl::ascii_iscntrl));
}

absl::StatusOr<std::string_view> FindLabel(const Names& names, std::string_view chosen) {
  if (!chosen.empty()) {
    if (std::ranges::count(names, chosen) > 0) return chosen;
  } else if (const std::vector<int> found = FindLabelNames(names); found.size() == 1) {
    return names[found[0]];
  } else if (found.size() > 1) {
    return Complain("could have its label in ", Quoted(names[found[0]]), " or in ",
                    Quoted(names[found[1]]), "; pass --label-column with the name of one");
  }
  return Complain("has no feature named ", Quoted(chosen.empty() ? "label" : chosen),
                  "; pass --label-column with the name of one of ", NameList(names));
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

absl::Status DescribeImage(std::string_view bytes, std::string_view name, Schema& schema) {
  const absl::StatusOr<Image> image = DecodeImage(bytes);
  if (!image.ok()) return Complain("feature ", Quoted(name), ", ", image.status().message());
  schema.encoded = true;
  schema.description.dims = image->dims();
  schema.description.channels = Description::Channels::kLast;
  schema.description.image_bits = image->bits;
  if (image->bits == 8) schema.description.type = ValueType::kByte;
  return absl::OkStatus();
}

absl::Status DescribeArray(const Features& features, std::string_view name, Schema& schema) {
  const std::string* bytes = OnlyBytes(*features.at(name));
  if (bytes != nullptr && IsEncodedImage(*bytes) && !FindEncoding(*bytes).empty()) {
    return DescribeImage(*bytes, name, schema);
  }
  const int64_t count = bytes != nullptr ? std::ssize(*bytes) : CountNumbers(*features.at(name));
  if (count > kMaxFeatures) {
    return Complain("has ", count, " values in ", Quoted(name), ", more than the limit of ",
                    kMaxFeatures, "; write one sample in each record");
  }
  schema.values_per_feature = count;
  Description& description = schema.description;
  description.dims = {static_cast<int>(count)};

  const int64_t height = FindSize(features, {"height", "rows"});
  const int64_t width = FindSize(features, {"width", "cols", "columns"});
  const int64_t depth = FindSize(features, {"depth", "channels"});
  const int64_t plane = height * width;
  const int64_t per_pixel = plane > 0 && count % plane == 0 ? count / plane : 0;
  const bool fits = depth > 0 ? per_pixel == depth : per_pixel == 1 || per_pixel == 3;
  if (bytes != nullptr) {
    constexpr std::string_view kFix =
        "; write a float_list, an int64_list, a PNG, a JPEG or a byte for each value";
    if (const std::string_view encoding = FindEncoding(*bytes); !encoding.empty()) {
      return Complain("has an encoded ", encoding, " in ", Quoted(name), kFix);
    }
    if (!fits && (per_pixel > std::max<int64_t>(depth, 1) || LooksLikeFloats(*bytes))) {
      return Complain("seems to have numbers of several bytes each in ", Quoted(name), kFix);
    }
    description.assumptions.push_back(absl::StrCat("each byte of ", Quoted(name), " is a value"));
  }
  if (fits) {
    description.dims = {static_cast<int>(height), static_cast<int>(width),
                        static_cast<int>(per_pixel)};
    description.channels = Description::Channels::kLast;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Schema> GuessSchema(const proto::Example& example, const ReadOptions& options) {
  Features features;
  for (const auto& entry : example.features().feature()) features[entry.key()] = &entry.value();
  if (features.empty()) return Complain("has no features; write each sample as a tf.train.Example");
  Names names;
  for (const auto& [name, feature] : features) names.push_back(name);
  std::optional<std::string_view> label;
  if (ExpectsLabel(names, options)) {
    ABSL_ASSIGN_OR_RETURN(label, FindLabel(names, options.label_column));
    std::erase(names, *label);
  }

  Names arrays;
  Names scalars;
  for (const std::string_view name : names) {
    if (IsArray(name, *features[name])) arrays.push_back(name);
    if (CountNumbers(*features[name]) == 1 && !IsIndexName(name)) scalars.push_back(name);
  }
  if (arrays.size() > 1 && std::ranges::count_if(arrays, IsUsualArrayName) == 1) {
    std::erase_if(arrays, std::not_fn(IsUsualArrayName));
  }
  if (arrays.size() > 1) {
    return Complain("has several arrays: ", NameList(arrays),
                    "; name the one to train on 'image' or 'features', or join them into one");
  }
  const Names& used = arrays.empty() ? scalars : arrays;
  if (used.empty()) {
    return Complain("has no numbers beside its label; write them as the feature 'image'");
  }

  Schema schema{.label_kind = options.labels, .features = {used.begin(), used.end()}};
  Description& description = schema.description;
  description.format = "TFRecord";
  if (options.labelled()) schema.label = *label;
  if (options.labels == LabelKind::kNumbers) {
    description.target_size = CountNumbers(*features[*label]);
    if (description.target_size == 0) {
      return Complain("has no numbers in its label ", Quoted(*label),
                      "; write them as a float_list, or pass --label-column");
    }
  }
  if (label && options.label_column.empty()) {
    description.assumptions.push_back(absl::StrCat("the label is the feature ", Quoted(*label)));
  }
  description.assumptions.push_back(absl::StrCat("the values are in ", NameList(used)));
  if (names.size() > used.size()) {
    Names ignored;
    std::ranges::set_difference(names, used, std::back_inserter(ignored), NameOrder());
    absl::StrAppend(&description.assumptions.back(), ", and not in ", NameList(ignored));
  }
  description.dims = {static_cast<int>(used.size())};
  if (arrays.empty()) {
    description.feature_names = schema.features;
  } else {
    ABSL_RETURN_IF_ERROR(DescribeArray(features, arrays[0], schema));
  }
  return schema;
}

int64_t CountNumbers(const Feature& feature) {
  return feature.has_float_list() ? feature.float_list().value_size()
                                  : feature.int64_list().value_size();
}

const std::string* OnlyBytes(const Feature& feature) {
  return feature.bytes_list().value_size() == 1 ? &feature.bytes_list().value(0) : nullptr;
}

}  // namespace podring::tfrecord
