#include "data/formats/tfrecord/tfrecord.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_map>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/images/codec.h"
#include "data/formats/raw_bytes.h"
#include "data/formats/record_parts.h"
#include "data/formats/tfrecord/framing.h"
#include "data/formats/tfrecord/schema.h"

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

// Turns Examples into samples. Its errors are to follow the place of the record.
class Decoder {
 public:
  explicit Decoder(const Schema& schema) : schema_(schema) {
    for (const std::string& name : schema.features) slots_.emplace(name, slots_.size());
    if (schema.label) slots_.emplace(*schema.label, slots_.size());
  }

  absl::Status Decode(const proto::Example& example, Samples& run) {
    found_.assign(slots_.size(), nullptr);
    for (const auto& entry : example.features().feature()) {
      const auto slot = slots_.find(entry.key());
      if (slot != slots_.end()) found_[slot->second] = &entry.value();
    }
    for (size_t i = 0; i < found_.size(); ++i) {
      const bool is_label = i == schema_.features.size();
      const std::string& name = is_label ? *schema_.label : schema_.features[i];
      if (found_[i] == nullptr) {
        return absl::InvalidArgumentError(
            absl::StrCat("lacks the feature ", Quoted(name), "; give every record the same ones"));
      }
      ABSL_RETURN_IF_ERROR(is_label ? AddLabel(*found_[i], run) : Add(name, *found_[i], run));
    }
    if (schema_.label_kind != LabelKind::kClasses) run.labels.push_back(0);
    return absl::OkStatus();
  }

 private:
  absl::Status AddTarget(const Feature& feature, Samples& run) const {
    const auto bad = [&](std::string_view what, std::string_view fix) {
      return absl::InvalidArgumentError(
          absl::StrCat("has ", what, " in its label ", Quoted(*schema_.label), fix));
    };
    if (const int64_t size = schema_.description.target_size; CountNumbers(feature) != size) {
      return bad(
          absl::StrCat(CountNumbers(feature), " numbers"),
          absl::StrCat(", but the first record has ", size, "; give every label the same size"));
    }
    for (const int64_t number : feature.int64_list().value()) run.targets.push_back(number);
    for (const float number : feature.float_list().value()) {
      if (!std::isfinite(number))
        return bad(absl::StrCat(number), "; fill it in or remove the record");
      run.targets.push_back(number);
    }
    return absl::OkStatus();
  }

  absl::Status AddLabel(const Feature& feature, Samples& run) const {
    if (schema_.label_kind == LabelKind::kNumbers) return AddTarget(feature, run);
    std::string what = OnlyBytes(feature) != nullptr ? "text" : "";
    if (CountNumbers(feature) == 1) {
      const double label = feature.has_float_list() ? double{feature.float_list().value(0)}
                                                    : feature.int64_list().value(0);
      if (IsLabel(label)) {
        run.labels.push_back(static_cast<int32_t>(label));
        return absl::OkStatus();
      }
      what = absl::StrCat(label);
    }
    if (what.empty()) what = absl::StrCat(CountNumbers(feature), " numbers");
    return absl::InvalidArgumentError(absl::StrCat(
        "has ", what, " in its label ", Quoted(*schema_.label), ", not one whole number from 0 to ",
        kMaxClasses - 1, "; number the classes from 0, or pass --label-column"));
  }

  absl::Status Add(std::string_view name, const Feature& feature, Samples& run) const {
    const std::string* bytes = OnlyBytes(feature);
    const int64_t count = bytes != nullptr ? std::ssize(*bytes) : CountNumbers(feature);
    const auto bad = [&](std::string_view what, std::string_view fix) {
      return absl::InvalidArgumentError(absl::StrCat("has ", what, " in ", Quoted(name), fix));
    };
    if (schema_.encoded) return AddImage(name, bytes != nullptr ? *bytes : std::string_view(), run);
    if (bytes != nullptr && (schema_.values_per_feature == 1 || !FindEncoding(*bytes).empty())) {
      return bad("text or an encoded file", ", unlike the first record; write every record alike");
    }
    if (count != schema_.values_per_feature) {
      return bad(absl::StrCat(count, " values"),
                 absl::StrCat(", but the first record has ", schema_.values_per_feature,
                              "; give every sample the same size"));
    }
    if (bytes != nullptr) {
      Copy(std::span(reinterpret_cast<const uint8_t*>(bytes->data()), bytes->size()), run);
    } else if (feature.has_float_list()) {
      const auto& values = feature.float_list().value();
      const auto misfit = std::ranges::find_if(values, [](float v) { return !std::isfinite(v); });
      if (misfit != values.end()) {
        return bad(absl::StrCat(*misfit, " as value ", misfit - values.begin() + 1),
                   "; fill it in or remove the record");
      }
      run.Widen();
      Copy(std::span(values.data(), count), run);
    } else {
      const std::span values(feature.int64_list().value().data(), count);
      uint64_t bits = 0;
      for (const int64_t value : values) bits |= value;
      if (bits > 255) run.Widen();
      Copy(values, run);
    }
    return absl::OkStatus();
  }

  absl::Status AddImage(std::string_view name, std::string_view bytes, Samples& run) const {
    const absl::StatusOr<Image> image = DecodeImageLike(
        bytes, schema_.description.dims, schema_.description.image_bits, "the first record's");
    if (!image.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("feature ", Quoted(name), ", ", image.status().message()));
    }
    image->AppendTo(run);
    return absl::OkStatus();
  }

  template <typename Value>
  static void Copy(std::span<const Value> values, Samples& run) {
    if (run.type == ValueType::kByte) {
      std::ranges::copy(values, AddValues<uint8_t>(run, std::ssize(values)));
    } else {
      std::ranges::copy(values, AddValues<float>(run, std::ssize(values)));
    }
  }

  const Schema& schema_;
  std::unordered_map<std::string_view, size_t> slots_;  // The features, and then any label.
  std::vector<const Feature*> found_;
};

// A record can be found only from the one before it, so each part is one piece.
class TfRecordSource : public Source {
 public:
  TfRecordSource(std::vector<storage::Entry> parts, Schema schema)
      : Source(schema.description), parts_(std::move(parts)), schema_(std::move(schema)) {}

  int64_t pieces() const override { return std::ssize(parts_); }

  absl::Status Scan(int64_t piece, Sink sink) const override {
    ABSL_ASSIGN_OR_RETURN(Records records, Records::Open(parts_[piece]));
    Decoder decoder(schema_);
    proto::Example example;
    Samples run;
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool more, ReadExample(records, example));
      if (!more) return Flush(run, sink);
      const absl::Status decoded = decoder.Decode(example, run);
      if (!decoded.ok()) return records.Bad(decoded.message());
      if (IsFull(run)) {
        ABSL_RETURN_IF_ERROR(Flush(run, sink));
      }
    }
  }

 private:
  std::vector<storage::Entry> parts_;
  Schema schema_;
};

// A set of colour images may begin with a grey one. Any fault is left for the reading to report.
void LookForColour(Records& records, const ReadOptions& options, Schema& schema) {
  if (!schema.encoded) return;
  int& channels = schema.description.dims.back();
  proto::Example example;
  for (int i = 1; i < kProbedImages && channels == 1; ++i) {
    if (!ReadExample(records, example).value_or(false)) return;
    const absl::StatusOr<Schema> other = GuessSchema(example, options);
    if (other.ok() && other->encoded) channels = other->description.dims.back();
  }
}

}  // namespace
}  // namespace tfrecord

absl::StatusOr<std::unique_ptr<Source>> OpenTfRecord(std::vector<storage::Entry> parts,
                                                     const ReadOptions& options) {
  for (const storage::Entry& part : parts) {
    if (part.size == 0) continue;
    ABSL_ASSIGN_OR_RETURN(tfrecord::Records records, tfrecord::Records::Open(part));
    proto::Example example;
    ABSL_ASSIGN_OR_RETURN(const bool any, tfrecord::ReadExample(records, example));
    if (!any) continue;
    absl::StatusOr<tfrecord::Schema> schema = tfrecord::GuessSchema(example, options);
    if (!schema.ok()) return records.Bad(schema.status().message());
    tfrecord::LookForColour(records, options, *schema);
    schema->description.uri = UriOfParts(parts);
    std::erase_if(parts, [](const storage::Entry& file) { return file.size == 0; });
    return std::make_unique<tfrecord::TfRecordSource>(std::move(parts), *std::move(schema));
  }
  return NoSamples(parts);
}

}  // namespace podring
