#include "models/export/raw_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "common/text/missing_words.h"
#include "models/graph/calls.h"

namespace podring::onnx {
namespace {

using proto::Encoding;
using Indices = std::map<std::string, int64_t>;

// Finds the text as the file had it, too.
Tensor Look(Builder& b, const Tensor& x, const Encoding& encoding, Indices indices,
            int64_t otherwise) {
  const std::string op = absl::StrCat(kMlDomain, "::LabelEncoder");
  const Indices unmapped = indices;
  for (const proto::ColumnRule::Replacement& entry : encoding.source().map()) {
    indices[entry.from()] = unmapped.contains(entry.to()) ? unmapped.at(entry.to()) : otherwise;
  }
  std::vector<std::string> texts;
  Ints integers;
  Ints values;
  for (const auto& [key, index] : indices) {
    if (x.dtype != Dtype::kString && !absl::SimpleAtoi(key, &integers.emplace_back())) {
      integers.pop_back();
      continue;
    }
    texts.push_back(key);
    if (encoding.padded() && x.dtype == Dtype::kString) texts.push_back(" " + key);
    values.resize(texts.size(), index);
  }
  if (values.empty())
    return b.Expand(b.Scalar(static_cast<double>(otherwise), Dtype::kInt64), x.dims);
  const Attribute keys = x.dtype == Dtype::kString ? Attribute{"keys_strings", texts}
                                                   : Attribute{"keys_int64s", integers};
  return b.Op(op, {x}, {keys, {"values_int64s", values}, {"default_int64", otherwise}});
}

Tensor Hashed(Builder& b, const Tensor& x, const Encoding& encoding) {
  Require(encoding.source().map().empty(), "it hashes a column that its schema also maps");
  Indices absent;
  for (const std::string_view word : kMissingCategories) absent[std::string(word)] = 0;
  if (encoding.length() > 0 && x.dtype != Dtype::kString) absent["-1"] = 0;  // The padding.
  const Tensor hash = b.Op("com.microsoft::MurmurHash3", {b.Cast(x, Dtype::kString)},
                           {{"positive", 1}, {"seed", 0}});
  const Tensor bucket =
      b.Op("Mod", {b.Cast(hash, Dtype::kInt64), static_cast<double>(encoding.hash().buckets())});
  return b.Op("Mul", {b.Op("Add", {bucket, 1.0}), Look(b, x, encoding, absent, 1)});
}

// Entries that map text do not concern an input of numbers.
Tensor Mapped(Builder& b, const Tensor& x, const proto::ColumnRule& rule) {
  Tensor result = x;
  for (const proto::ColumnRule::Replacement& entry : rule.map()) {
    double from = 0;
    double to = 0;
    if (!absl::SimpleAtod(entry.from(), &from)) continue;
    if (!absl::SimpleAtod(entry.to(), &to)) to = std::numeric_limits<double>::quiet_NaN();
    Require(IsReal(x.dtype) || !std::isnan(to), "its schema maps an id to no number");
    result = b.Op("Where", {b.Op("Equal", {x, from}), to, result});
  }
  return result;
}

// Of a value that is not missing.
Tensor Transformed(Builder& b, const Tensor& x, const Encoding& encoding) {
  if (encoding.has_scale()) {
    const Encoding::Scale& scale = encoding.scale();
    const Tensor centered = b.Op("Sub", {b.Cast(x, Dtype::kFloat), scale.center()});
    return b.Op("Mul", {b.Op("Asinh", {b.Op("Div", {centered, scale.spread()})}), scale.factor()});
  }
  if (encoding.has_bins()) {
    // The first edge is below all values, which makes the indices count from 1.
    std::vector<float> edges = {-std::numeric_limits<float>::infinity()};
    edges.insert(edges.end(), encoding.bins().edges().begin(), encoding.bins().edges().end());
    const Tensor passed =
        b.Op("GreaterOrEqual", {b.Cast(x, Dtype::kFloat), b.Floats(edges, {1, std::ssize(edges)})});
    return b.Op("ReduceSum", {b.Cast(passed, Dtype::kInt64), Ints{1}});
  }
  if (!encoding.has_cycle()) return x;
  const double parts = encoding.cycle().parts();
  const Tensor turns =
      b.Op("Mod", {b.Op("Div", {x, encoding.cycle().period_days()}), 1.0}, {{"fmod", 1}});
  const Tensor part = b.Op("Add", {b.Op("Mul", {turns, parts}), parts + encoding.cycle().phase()});
  return b.Op("Add", {b.Op("Mod", {b.Cast(part, Dtype::kInt64), parts}), 1.0});
}

}  // namespace

RawTable::RawTable(Builder& builder, const proto::Schema& schema) : b_(builder), schema_(schema) {
  for (const Encoding& encoding : schema.encodings()) {
    const std::string& source = encoding.source().name();
    const std::string& name = encoding.name().empty() ? source : encoding.name();
    // As in a file, a name in another case will do unless a column has it exactly.
    encodings_[name] = &encoding;
    encodings_.try_emplace(absl::AsciiStrToLower(name), &encoding);
    if (encoding.has_item())
      items_[source] = std::max<int64_t>(items_[source], encoding.item() + 1);
  }
}

Tensor RawTable::InputOf(int index, const proto::Value& input) {
  Require(index < schema_.inputs_size() && !schema_.inputs(index).columns().empty(),
          "its input names no columns");
  const auto& names = schema_.inputs(index).columns();
  const Dtype dtype = DtypeNamed(input.dtype());
  const int64_t size = CountOf(DimsOfSample(input));
  Tensors parts;
  int64_t total = 0;
  for (const std::string& name : names) {
    Encoding plain;
    plain.mutable_source()->set_name(name);
    const auto found =
        encodings_.find(encodings_.contains(name) ? name : absl::AsciiStrToLower(name));
    const Encoding& encoding = found == encodings_.end() ? plain : *found->second;
    const int64_t width = names.size() == 1 ? size : std::max(encoding.length(), 1);
    b_.set_scope(name);
    parts.push_back(b_.Cast(Encode(encoding, dtype, width), dtype));
    total += width;
  }
  Require(total == size, "one of its inputs joins a vector with other columns");
  Tensor joined = b_.Op("Concat", {parts.begin(), parts.end()}, {{"axis", 1}});
  joined.dims = BatchDims({size});
  return b_.Reshape(joined, BatchDims(DimsOfSample(input)));
}

std::string RawTable::Describe() const {
  return "one input for each column: " + absl::StrJoin(forms_, ", ");
}

Tensor RawTable::Column(const std::string& name, Dtype dtype, int64_t width) {
  if (!columns_.contains(name)) {
    const Tensor& added = columns_[name] = b_.AddInput(name, dtype, {width});
    const char* type = dtype == Dtype::kString   ? "string"
                       : dtype == Dtype::kInt64  ? "int64"
                       : dtype == Dtype::kDouble ? "float64"
                                                 : "float32";
    forms_.push_back(absl::StrCat(added.name, " as ", type, " [batch, ", width, "]"));
  }
  return columns_[name];
}

Tensor RawTable::Encode(const Encoding& encoding, Dtype wanted, int64_t width) {
  Require(!encoding.has_fault(), "its schema is malformed");
  if (encoding.has_vocabulary() || encoding.has_hash()) return Categories(encoding);
  const proto::ColumnRule& source = encoding.source();
  const bool may_be_missing =
      encoding.transform_case() != Encoding::TRANSFORM_NOT_SET && encoding.length() == 0;
  const bool of_ids = wanted == Dtype::kInt64 && !encoding.has_bins();
  const Dtype dtype = source.type() == proto::ColumnRule::DATE || (of_ids && may_be_missing)
                          ? Dtype::kDouble
                      : of_ids ? Dtype::kInt64
                               : Dtype::kFloat;
  Tensor x = Column(source.name(), dtype, encoding.has_item() ? items_[source.name()] : width);
  if (encoding.has_item()) x = b_.Slice(x, 1, {encoding.item()}, {encoding.item() + 1});
  x = Mapped(b_, x, source);
  if (!may_be_missing || !IsReal(x.dtype)) return Transformed(b_, x, encoding);
  const Tensor missing = b_.Op("IsNaN", {x});
  if (source.has_fill() || encoding.has_fill()) {
    return Transformed(
        b_,
        b_.Op("Where", {missing, encoding.has_fill() ? encoding.fill().value() : source.fill(), x}),
        encoding);
  }
  return b_.Op("Where",
               {missing, 0.0, Transformed(b_, b_.Op("Where", {missing, 0.0, x}), encoding)});
}

Tensor RawTable::Categories(const Encoding& encoding) {
  const Tensor x =
      Column(encoding.source().name(), encoding.of_integers() ? Dtype::kInt64 : Dtype::kString,
             std::max(encoding.length(), 1));
  if (encoding.has_hash()) return Hashed(b_, x, encoding);
  Indices indices;
  for (const std::string& value : encoding.vocabulary().values())
    indices.emplace(value, indices.size() + 1);
  return Look(b_, x, encoding, std::move(indices), 0);
}

}  // namespace podring::onnx
