#include <absl/status/status_macros.h>

#include <string>

#include "data/formats/tfrecord/framing.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "proto/example.pb.h"

namespace podring {
namespace {

class TfRecordWriter : public PartWriter {
 public:
  TfRecordWriter(PartSpec spec, storage::Writer& file) : spec_(std::move(spec)), file_(file) {
    for (size_t i = 0; i < spec_.fields.size(); ++i) {
      example_.mutable_features()->add_feature()->set_key(!spec_.classified() ? spec_.fields[i].name
                                                          : i == 0            ? "image"
                                                                              : "label");
    }
  }

  absl::Status Append(const Batch& batch) override {
    for (int64_t row = 0; row < batch.size; ++row) {
      for (int i = 0; i < std::ssize(spec_.fields); ++i) {
        const TensorType& type = spec_.fields[i].type;
        proto::Example::Feature& feature =
            *example_.mutable_features()->mutable_feature(i)->mutable_value();
        const auto fill = [&](auto& list, DType dtype) {
          list.resize(static_cast<int>(type.size()), 0);
          CastValues(type.dtype, batch.Row(i, row, type.bytes()), type.size(), dtype,
                     list.mutable_data());
        };
        type.dtype == DType::kFloat32
            ? fill(*feature.mutable_float_list()->mutable_value(), type.dtype)
            : fill(*feature.mutable_int64_list()->mutable_value(), DType::kInt64);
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
  PartSpec spec_;
  storage::Writer& file_;
  proto::Example example_;
  std::string record_;
  std::string bytes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewTfRecordWriter(const PartSpec& spec,
                                                              storage::Writer& file) {
  return std::make_unique<TfRecordWriter>(spec, file);
}

}  // namespace podring
