#include "data/formats/tfrecord/tfrecord.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_map>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/images/blobs.h"
#include "data/formats/images/codec.h"
#include "data/formats/images/raw_bytes.h"
#include "data/formats/record_parts.h"
#include "data/formats/tfrecord/features.h"
#include "data/formats/tfrecord/framing.h"

namespace podring {
namespace tfrecord {
namespace {

// Returns false after the last record.
absl::StatusOr<bool> ReadExample(Records& records, proto::Example& example) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> data, records.Next());
  if (!data) return false;
  if (example.ParseFromString(*data)) return true;
  return records.Bad("is not a tf.train.Example; write each sample as one");
}

// Turns Examples into samples.
class Decoder {
 public:
  Decoder(std::span<const Column> columns, const Selection& selection)
      : columns_(columns), selection_(selection) {
    for (const Selected& field : selection) {
      for (const int column : field.columns) places_.emplace(columns[column].name, column);
    }
  }

  // Of the record that has just been read.
  absl::Status Decode(const proto::Example& example, const Records& records, Batch& run) {
    found_.assign(columns_.size(), nullptr);
    for (const auto& entry : example.features().feature()) {
      const auto place = places_.find(entry.key());
      if (place != places_.end()) found_[place->second] = &entry.value();
    }
    ++run.size;
    for (size_t i = 0; i < selection_.size(); ++i) {
      for (const int index : selection_[i].columns) {
        const Column& column = columns_[index];
        if (found_[index] == nullptr) {
          return records.Bad(absl::StrCat("lacks the feature ", Quoted(column.name),
                                          "; give every record the same ones"));
        }
        const auto bad = [&](std::string_view complaint) {
          return records.Bad(absl::StrCat("feature ", Quoted(column.name), " ", complaint));
        };
        if (const std::string* bytes = OnlyBytes(*found_[index]);
            selection_[i].encoded && bytes != nullptr) {
          run.fields[i].images.push_back(
              {.bytes = *bytes, .origin = std::string(bad("").message())});
          continue;
        }
        const auto complaint =
            AppendFeature(*found_[index], column, selection_[i].type, run.fields[i]);
        if (complaint) return bad(*complaint);
      }
    }
    return absl::OkStatus();
  }

 private:
  std::span<const Column> columns_;
  const Selection& selection_;
  std::unordered_map<std::string_view, int> places_;  // Of the selected columns, by name.
  std::vector<const Feature*> found_;                 // By column.
};

// A record can be found only from the one before it, so each part is one piece.
class TfRecordSource : public Source {
 public:
  TfRecordSource(Description description, std::vector<storage::Entry> parts)
      : Source(std::move(description)), parts_(std::move(parts)) {}

  int64_t pieces() const override { return std::ssize(parts_); }

  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    ABSL_ASSIGN_OR_RETURN(Records records, Records::Open(parts_[piece]));
    Decoder decoder(description().columns, selection);
    proto::Example example;
    Batch run = {.fields = std::vector<Values>(selection.size())};
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool more, ReadExample(records, example));
      if (!more) return Flush(run, sink);
      ABSL_RETURN_IF_ERROR(decoder.Decode(example, records, run));
      if (IsFull(run)) {
        ABSL_RETURN_IF_ERROR(Flush(run, sink));
      }
    }
  }

 private:
  std::vector<storage::Entry> parts_;
};

// A set of colour images may begin with a grey one. Any fault is left for the reading to report.
void LookForColour(Records& records, std::span<Column> columns) {
  const auto is_grey = [](const Column& column) {
    return column.image_bits != 0 && column.dims.back() == 1;
  };
  proto::Example example;
  for (int i = 1; i < kProbedImages && std::ranges::any_of(columns, is_grey); ++i) {
    if (!ReadExample(records, example).value_or(false)) return;
    for (const auto& entry : example.features().feature()) {
      const auto column = std::ranges::find(columns, entry.key(), &Column::name);
      const std::string* bytes = OnlyBytes(entry.value());
      if (column != columns.end() && is_grey(*column) && bytes != nullptr)
        DescribeBlob(*bytes, *column);
    }
  }
}

}  // namespace
}  // namespace tfrecord

absl::StatusOr<std::unique_ptr<Source>> OpenTfRecord(std::vector<storage::Entry> parts) {
  for (const storage::Entry& part : parts) {
    if (part.size == 0) continue;
    ABSL_ASSIGN_OR_RETURN(tfrecord::Records records, tfrecord::Records::Open(part));
    proto::Example example;
    ABSL_ASSIGN_OR_RETURN(const bool any, tfrecord::ReadExample(records, example));
    if (!any) continue;
    Description description = {.format = "TFRecord",
                               .uri = UriOfParts(parts),
                               .columns = tfrecord::DescribeFeatures(example)};
    if (description.columns.empty())
      return records.Bad("has no features; write each sample as a tf.train.Example");
    tfrecord::LookForColour(records, description.columns);
    std::erase_if(parts, [](const storage::Entry& file) { return file.size == 0; });
    return std::make_unique<tfrecord::TfRecordSource>(std::move(description), std::move(parts));
  }
  return NoSamples(parts);
}

}  // namespace podring
