#include <absl/status/status_macros.h>

#include <string>

#include "data/formats/tfrecord/framing.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "proto/example.pb.h"

namespace podring {
namespace {

class TfRecordWriter : public PartWriter {
 public:
  TfRecordWriter(int64_t features, storage::Writer& file)
      : features_(features), file_(file), image_(AddFeature("image")), label_(AddFeature("label")) {
    label_.mutable_int64_list()->add_value(0);
  }

  absl::Status Append(const Samples& samples) override {
    for (int64_t i = 0; i < samples.size(); ++i) {
      label_.mutable_int64_list()->set_value(0, samples.labels[i]);
      if (samples.type == ValueType::kByte) {
        const uint8_t* const row = &samples.values[i * features_];
        image_.mutable_int64_list()->mutable_value()->Assign(row, row + features_);
      } else {
        const float* const row = &samples.floats()[i * features_];
        image_.mutable_float_list()->mutable_value()->Assign(row, row + features_);
      }
      if (!example_.SerializeToString(&record_)) {
        return absl::InternalError("a sample cannot be encoded as a tf.train.Example");
      }
      tfrecord::AppendRecord(record_, bytes_);
      if (std::ssize(bytes_) >= kRunBytes) {
        ABSL_RETURN_IF_ERROR(file_.Append(bytes_));
        bytes_.clear();
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override { return file_.Append(bytes_); }

 private:
  proto::Example::Feature& AddFeature(std::string_view name) {
    proto::Example::Entry& entry = *example_.mutable_features()->add_feature();
    entry.set_key(name);
    return *entry.mutable_value();
  }

  int64_t features_;
  storage::Writer& file_;
  proto::Example example_;
  proto::Example::Feature& image_;
  proto::Example::Feature& label_;
  std::string record_;
  std::string bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewTfRecordWriter(const PartSpec& spec,
                                                              storage::Writer& file) {
  return std::make_unique<TfRecordWriter>(spec.shape.size(), file);
}

}  // namespace podring
