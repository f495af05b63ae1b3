#include "data/formats/parquet/arrow/encoder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <arrow/array.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/writer.h>
#include <parquet/exception.h>
#include <parquet/properties.h>

#include <utility>

#include "common/range.h"

namespace podring {
namespace {

constexpr int64_t kRowGroupBytes = 16 << 20;

class Output final : public arrow::io::OutputStream {
 public:
  explicit Output(storage::Writer& file) : file_(file) {}

  const absl::Status& status() const { return status_; }
  // Drops whatever is written from now on.
  void Abandon() { abandoned_ = true; }

  arrow::Status Write(const void* data, int64_t size) override {
    if (abandoned_) return arrow::Status::OK();
    if (status_.ok()) {
      status_ = file_.Append({static_cast<const char*>(data), static_cast<size_t>(size)});
    }
    position_ += size;
    return status_.ok() ? arrow::Status::OK() : arrow::Status::IOError(status_.message());
  }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  storage::Writer& file_;
  absl::Status status_;
  int64_t position_ = 0;
  bool abandoned_ = false;
};

class ArrowEncoder final : public ParquetEncoder {
 public:
  ArrowEncoder(Options options, storage::Writer& file)
      : options_(std::move(options)), output_(std::make_shared<Output>(file)) {}
  // Destroying Arrow's writer would otherwise complete the file.
  ~ArrowEncoder() override { output_->Abandon(); }

  absl::Status Start() {
    const bool bytes = options_.type == ValueType::kByte;
    value_type_ = bytes ? arrow::uint8() : arrow::float32();
    list_type_ = arrow::fixed_size_list(arrow::field("element", value_type_, /*nullable=*/false),
                                        options_.features);
    schema_ = arrow::schema(
        {arrow::field("label", arrow::int32(), /*nullable=*/false),
         arrow::field("features", list_type_, /*nullable=*/false)},
        arrow::key_value_metadata({options_.metadata_key}, {options_.metadata_value}));
    parquet::WriterProperties::Builder properties;
    properties.compression(parquet::Compression::SNAPPY)
        ->enable_page_checksum()
        ->disable_statistics()
        ->max_row_group_length(CeilDiv(
            kRowGroupBytes, options_.features * SizeOf(options_.type) + SizeOf(ValueType::kFloat)));
    // Parquet stores a byte in 32 bits, but its index in a dictionary in 8.
    if (!bytes) properties.disable_dictionary();
    return Try([&] {
      return parquet::arrow::FileWriter::Open(
                 *schema_, arrow::system_memory_pool(), output_, properties.build(),
                 parquet::ArrowWriterProperties::Builder().store_schema()->build())
          .Value(&writer_);
    });
  }

  absl::Status Append(const Samples& samples) override {
    const int64_t rows = samples.size();
    if (rows == 0) return absl::OkStatus();
    const auto labels =
        std::make_shared<arrow::Int32Array>(rows, arrow::Buffer::Wrap(samples.labels));
    const auto values = arrow::MakeArray(arrow::ArrayData::Make(
        value_type_, rows * options_.features, {nullptr, arrow::Buffer::Wrap(samples.values)}));
    const auto lists = std::make_shared<arrow::FixedSizeListArray>(list_type_, rows, values);
    const auto batch = arrow::RecordBatch::Make(schema_, rows, arrow::ArrayVector{labels, lists});
    return Try([&] { return writer_->WriteRecordBatch(*batch); });
  }

  absl::Status Finish() override {
    return Try([&] { return writer_->Close(); });
  }

 private:
  absl::Status Try(absl::FunctionRef<arrow::Status()> step) const {
    arrow::Status result;
    try {
      result = step();
    } catch (const parquet::ParquetException& error) {
      result = arrow::Status::IOError(error.what());
    }
    if (result.ok() || !output_->status().ok()) return output_->status();
    return absl::InternalError(absl::StrCat("cannot write a Parquet file: ", result.message()));
  }

  Options options_;
  std::shared_ptr<Output> output_;
  std::shared_ptr<arrow::DataType> value_type_;
  std::shared_ptr<arrow::DataType> list_type_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ParquetEncoder>> NewArrowEncoder(
    const ParquetEncoder::Options& options, storage::Writer& file) {
  auto encoder = std::make_unique<ArrowEncoder>(options, file);
  ABSL_RETURN_IF_ERROR(encoder->Start());
  return encoder;
}

}  // namespace podring
