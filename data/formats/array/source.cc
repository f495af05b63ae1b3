#include "data/formats/array/source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace podring {
namespace {

using storage::BadFile;
using Bytes = std::vector<uint8_t>;

// Removes the label column from rows of the matrix, and returns it.
Bytes CutLabelColumn(const LabelledArray& arrays, Bytes& rows) {
  const int64_t width = arrays.features.type().bytes;
  const int64_t row_bytes = arrays.features.row_bytes();
  Bytes labels;
  Bytes rest;
  rest.reserve(rows.size());
  for (auto row = rows.begin(); row != rows.end(); row += row_bytes) {
    const auto label = row + *arrays.label_column * width;
    labels.insert(labels.end(), label, label + width);
    rest.insert(rest.end(), row, label);
    rest.insert(rest.end(), label + width, row + row_bytes);
  }
  rows = std::move(rest);
  return labels;
}

// `convert` is ToLabels or ToTargets.
template <typename Labels>
absl::StatusOr<Labels> DecodeLabels(const LabelledArray& arrays,
                                    absl::StatusOr<Labels> (*convert)(NumberType,
                                                                      std::span<const uint8_t>,
                                                                      int64_t, int64_t),
                                    const Bytes& raw, int64_t first) {
  const ArrayFile& array = arrays.labels ? *arrays.labels : arrays.features;
  absl::StatusOr<Labels> labels =
      convert(array.type(), raw, arrays.labels ? array.row_values() : 1, first);
  if (!labels.ok()) return BadFile(array.uri(), labels.status().message());
  return labels;
}

// Takes rows of each array, the first of which is sample `first`.
absl::StatusOr<Samples> Decode(const LabelledArray& arrays, Bytes features, Bytes labels,
                               int64_t first) {
  const int64_t rows = std::ssize(features) / arrays.features.row_bytes();
  if (arrays.label_column) labels = CutLabelColumn(arrays, features);
  Samples run{.labels = std::vector<int32_t>(rows)};
  if (arrays.kind == LabelKind::kClasses) {
    ABSL_ASSIGN_OR_RETURN(run.labels, DecodeLabels(arrays, ToLabels, labels, first));
  } else if (arrays.kind == LabelKind::kNumbers) {
    ABSL_ASSIGN_OR_RETURN(run.targets, DecodeLabels(arrays, ToTargets, labels, first));
  }
  const NumberType type = arrays.features.type();
  if (type.is_byte()) {
    run.values = std::move(features);
    return run;
  }
  run.type = ValueType::kFloat;
  run.values.resize(features.size() / type.bytes * sizeof(float));
  ToFloats(type, features, run.floats());
  if (const std::optional<int64_t> bad = FindNonFinite(run.floats())) {
    const int64_t width = std::ssize(run.floats()) / run.size();
    return BadFile(arrays.features.uri(),
                   absl::StrFormat("value %d of sample %d is %v as a 32-bit float; fill it in or "
                                   "drop the sample",
                                   *bad % width, first + *bad / width, run.floats()[*bad]));
  }
  return run;
}

// The rows of an array that come to about one run.
int64_t RowsPerRun(const ArrayFile& array) {
  return CeilDiv(kRunBytes, array.type().is_byte() ? array.row_bytes() + sizeof(int32_t)
                                                   : array.row_values() * sizeof(float));
}

class SeekableArrays final : public RandomAccessSource {
 public:
  SeekableArrays(Description description, LabelledArray arrays)
      : RandomAccessSource(std::move(description)), arrays_(std::move(arrays)) {}

  absl::StatusOr<Samples> Read(Range range) const override {
    Bytes labels;
    if (arrays_.labels) {
      ABSL_ASSIGN_OR_RETURN(labels, arrays_.labels->ReadRows(range));
    }
    ABSL_ASSIGN_OR_RETURN(Bytes features, arrays_.features.ReadRows(range));
    return Decode(arrays_, std::move(features), std::move(labels), range.begin);
  }

  absl::StatusOr<std::vector<int32_t>> ReadLabels(Range range) const override {
    if (!arrays_.labels || arrays_.kind != LabelKind::kClasses)
      return RandomAccessSource::ReadLabels(range);
    std::vector<int32_t> labels;
    const int64_t step = RowsPerRun(*arrays_.labels);
    for (int64_t first = range.begin; first < range.end; first += step) {
      const Range rows{.begin = first, .end = std::min(first + step, range.end)};
      ABSL_ASSIGN_OR_RETURN(const Bytes raw, arrays_.labels->ReadRows(rows));
      ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> run,
                            DecodeLabels(arrays_, ToLabels, raw, first));
      labels.insert(labels.end(), run.begin(), run.end());
    }
    return labels;
  }

  absl::StatusOr<std::vector<float>> ReadTargets(Range range) const override {
    ABSL_ASSIGN_OR_RETURN(const Bytes raw, arrays_.labels->ReadRows(range));
    return DecodeLabels(arrays_, ToTargets, raw, range.begin);
  }

 private:
  LabelledArray arrays_;
};

class ArrayStream final : public Source {
 public:
  ArrayStream(Description description, LabelledArray arrays)
      : Source(std::move(description)), arrays_(std::move(arrays)) {}

  int64_t pieces() const override { return 1; }

  absl::Status Scan(int64_t /*piece*/, Sink sink) const override {
    ArrayFile::Cursor features(arrays_.features);
    std::optional<ArrayFile::Cursor> labels;
    int64_t step = RowsPerRun(arrays_.features);
    if (arrays_.labels) {
      labels.emplace(*arrays_.labels);
      step = std::min(step, RowsPerRun(*arrays_.labels));
    }
    for (int64_t first = 0; first < arrays_.features.rows(); first += step) {
      const int64_t rows = std::min(step, arrays_.features.rows() - first);
      Bytes raw_labels;
      if (labels) {
        ABSL_ASSIGN_OR_RETURN(raw_labels, labels->Next(rows));
      }
      ABSL_ASSIGN_OR_RETURN(Bytes raw_features, features.Next(rows));
      ABSL_ASSIGN_OR_RETURN(Samples run,
                            Decode(arrays_, std::move(raw_features), std::move(raw_labels), first));
      ABSL_RETURN_IF_ERROR(sink(std::move(run)));
    }
    if (labels) {
      ABSL_RETURN_IF_ERROR(labels->Finish());
    }
    return features.Finish();
  }

 private:
  LabelledArray arrays_;
};

absl::Status CheckPair(const ArrayFile& features, const ArrayFile& labels, LabelKind kind) {
  if (features.dims().size() == 1) {
    return BadFile(features.uri(),
                   "has one dimension, as labels do; check the names, or reshape "
                   "it to [sample][feature]");
  }
  if (kind == LabelKind::kClasses && labels.dims().size() > 2) {
    return BadFile(labels.uri(),
                   absl::StrCat("has ", absl::StrJoin(labels.dims(), "x"),
                                " values, which cannot be labels; give each sample one class"));
  }
  if (labels.rows() != features.rows()) {
    return BadFile(
        labels.uri(),
        absl::StrCat("has ", labels.rows(), " labels for the ", features.rows(), " samples of ",
                     storage::Name(features.uri()), "; take both from the same dataset"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenArraySource(LabelledArray arrays,
                                                        Description description) {
  const ArrayFile& features = arrays.features;
  description.uri = features.uri();
  description.dims.assign(features.dims().begin() + 1, features.dims().end());
  description.samples = features.rows();
  if (features.type().is_byte()) description.type = ValueType::kByte;
  if (arrays.labels) {
    ABSL_RETURN_IF_ERROR(CheckPair(features, *arrays.labels, arrays.kind));
    description.labels_uri = arrays.labels->uri();
    description.labels_apart = true;
    if (arrays.kind == LabelKind::kNumbers) {
      description.target_size = arrays.labels->row_values();
      description.target_dims.assign(arrays.labels->dims().begin() + 1,
                                     arrays.labels->dims().end());
    } else if (arrays.labels->row_values() > 1) {
      description.assumptions.emplace_back("labels are one-hot");
    }
  } else if (arrays.label_column) {
    --description.dims.front();
  }
  if (features.seekable() && (!arrays.labels || arrays.labels->seekable())) {
    return std::make_unique<SeekableArrays>(std::move(description), std::move(arrays));
  }
  return std::make_unique<ArrayStream>(std::move(description), std::move(arrays));
}

}  // namespace podring
