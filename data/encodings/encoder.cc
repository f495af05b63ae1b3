#include "data/encodings/encoder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "common/text/counted.h"
#include "data/encodings/lists.h"
#include "data/formats/csv/csv.h"
#include "data/formats/name_list.h"

namespace podring {
namespace {

constexpr std::string_view kUnknownLabel = "podring/unknown-label";

// Near the center it is linear, and far out a logarithm, so that no outlier drowns the rest.
double Scaled(const proto::Encoding::Scale& scale, double value) {
  return std::asinh((static_cast<double>(static_cast<float>(value)) - scale.center()) /
                    scale.spread()) *
         scale.factor();
}

}  // namespace

int64_t IndicesOf(const proto::Encoding& encoding) {
  switch (encoding.transform_case()) {
    case proto::Encoding::kBins:
      return encoding.bins().edges_size() + 2;
    case proto::Encoding::kCycle:
      return encoding.cycle().parts() + 1;
    case proto::Encoding::kVocabulary:
      return encoding.vocabulary().values_size() + 1;
    case proto::Encoding::kHash:
      return encoding.hash().buckets() + 1;
    default:
      return encoding.classes().values_size();
  }
}

std::vector<std::string> ClassNamesOf(const proto::Schema& schema) {
  const auto* names = &schema.class_names();
  if (names->empty() && !schema.labels().empty() && schema.labels(0).columns_size() == 1) {
    for (const proto::Encoding& encoding : schema.encodings()) {
      if (NameOf(encoding) == schema.labels(0).columns(0)) names = &encoding.classes().values();
    }
  }
  return {names->begin(), names->end()};
}

uint32_t MurmurHash3(std::string_view bytes) {
  const auto scramble = [](uint32_t word) {
    return std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
  };
  uint32_t hash = 0;
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[at], std::min<size_t>(4, bytes.size() - at));
    hash ^= scramble(word);
    if (at + 4 <= bytes.size()) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

bool IsUnknownLabel(const absl::Status& error) {
  return error.GetPayload(kUnknownLabel).has_value();
}

Encoder::Encoder(const proto::Encoding& encoding, int64_t width)
    : encoding_(encoding), width_(width) {
  int64_t index = encoding.has_classes() ? 0 : 1;
  for (const std::string& value :
       (encoding.has_classes() ? encoding.classes() : encoding.vocabulary()).values()) {
    if (int64_t integer = 0;
        absl::SimpleAtoi(value, &integer) && absl::AlphaNum(integer).Piece() == value)
      integers_[integer] = index;
    texts_[value] = index++;
  }
}

absl::StatusOr<RawColumn> Encoder::Encode(const RawBatch& batch, const ColumnReader& reader,
                                          const RawColumn& values) const {
  RawColumn aligned;
  const bool is_aligned = !values.has_lists() && encoding_.length() == 0 && width_ == 1;
  if (!is_aligned) {
    ABSL_ASSIGN_OR_RETURN(aligned, Align(batch, reader, values));
  }
  const RawColumn& from = is_aligned ? values : aligned;
  const auto blame = [&](int64_t i, std::string_view complaint) {
    return reader.Blame(batch, {}, i / width_, complaint);
  };
  const bool indexes = IndicesOf(encoding_) > 0;
  const bool fills = reader.rule().has_fill() && !reads_categories();
  const double fill = fills ? reader.rule().fill() : encoding_.fill().value();
  const bool keeps_integers =
      from.type == RawColumn::Type::kInteger && !encoding_.has_scale() && fill == std::trunc(fill);
  RawColumn result = {.type = indexes || keeps_integers ? RawColumn::Type::kInteger
                                                        : RawColumn::Type::kReal};
  result.type == RawColumn::Type::kInteger ? result.integers.resize(from.size())
                                           : result.reals.resize(from.size());

  for (int64_t i = 0; i < from.size(); ++i) {
    const bool gap = from.missing[i] != 0;
    const bool missing = gap && !fills;
    const double number = reads_categories() ? 0 : gap ? fill : from.number(i);
    if (missing && (encoding_.has_classes() ||
                    encoding_.transform_case() == proto::Encoding::TRANSFORM_NOT_SET)) {
      return blame(i,
                   "the value is missing; fill it in, remove the row, or give the column a fill in "
                   "a --schema");
    }
    if (indexes && !missing)
      result.integers[i] = reads_categories() ? IndexOfCategory(from, i) : IndexOfNumber(number);
    if (indexes && result.integers[i] < 0) {
      const std::vector<std::string> known(encoding_.classes().values().begin(),
                                           encoding_.classes().values().end());
      absl::Status error =
          blame(i, absl::StrCat("the label ", Quoted(TextOfValue(from, i)),
                                " is none of the training split's, which are ", NameList(known),
                                "; correct it, or map it in a --schema"));
      error.SetPayload(kUnknownLabel, absl::Cord());
      return error;
    }
    if (indexes) continue;
    if (keeps_integers) {
      result.integers[i] = gap ? static_cast<int64_t>(fill) : from.integers[i];
    } else {
      result.reals[i] =
          encoding_.has_scale() && !missing ? Scaled(encoding_.scale(), number) : number;
    }
  }
  return result;
}

// Gives each row `width` values, of which padding is missing.
absl::StatusOr<RawColumn> Encoder::Align(const RawBatch& batch, const ColumnReader& reader,
                                         const RawColumn& values) const {
  RawColumn aligned = {.type = values.type};
  for (int64_t row = 0; row < batch.size; ++row) {
    Range items = values.ValuesOf(row);
    if (encoding_.has_item()) {
      items = {.begin = std::min(items.begin + encoding_.item(), items.end),
               .end = std::min(items.begin + encoding_.item() + 1, items.end)};
    } else if (encoding_.length() > 0) {
      ABSL_RETURN_IF_ERROR(CheckListLength(encoding_, batch, reader, row, items.size()));
      items.begin = std::max(items.begin, items.end - width_);
    } else if (items.size() != width_ && !items.empty()) {
      return reader.Blame(
          batch, {}, row,
          absl::StrCat("it has ", Counted(items.size(), "value"), " where the first row has ",
                       width_, "; give every row the same number"));
    }
    for (int64_t i = items.begin; i < items.end; ++i) aligned.AddValue(values, i);
    for (int64_t i = items.size(); i < width_; ++i) aligned.AddMissing();
  }
  return aligned;
}

int64_t Encoder::IndexOfNumber(double value) const {
  if (encoding_.has_bins()) {
    const auto& edges = encoding_.bins().edges();
    return std::ranges::upper_bound(edges, static_cast<float>(value)) - edges.begin() + 1;
  }
  const double turns = value / encoding_.cycle().period_days();
  const int parts = encoding_.cycle().parts();
  return static_cast<int64_t>((turns - std::floor(turns)) * parts + encoding_.cycle().phase()) %
             parts +
         1;
}

int64_t Encoder::IndexOfCategory(const RawColumn& names, int64_t i) const {
  const bool integer = names.type == RawColumn::Type::kInteger;
  if (encoding_.has_hash()) {
    const uint32_t hash = integer ? MurmurHash3(absl::AlphaNum(names.integers[i]).Piece())
                                  : MurmurHash3(names.text(i));
    return hash % encoding_.hash().buckets() + 1;
  }
  const auto find = [&](const auto& indices, auto key) {
    const auto found = indices.find(key);
    return found != indices.end() ? found->second : encoding_.has_classes() ? -1 : 0;
  };
  return integer ? find(integers_, names.integers[i]) : find(texts_, names.text(i));
}

}  // namespace podring
