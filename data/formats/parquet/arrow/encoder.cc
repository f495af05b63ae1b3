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
    arrow::FieldVector fields;
    parquet::WriterProperties::Builder properties;
    int64_t row_bytes = 0;
    bool bytes = false;
    for (const auto& [name, number, list_size] : options_.columns) {
      std::shared_ptr<arrow::DataType> type =
          number.bytes == sizeof(int64_t) ? arrow::int64() : arrow::int32();
      if (number.kind != NumberType::Kind::kSigned)
        type = number.is_byte() ? arrow::uint8() : arrow::float32();
      if (list_size > 0)
        type = arrow::fixed_size_list(arrow::field("element", type, /*nullable=*/false), list_size);
      fields.push_back(arrow::field(name, type, /*nullable=*/false));
      row_bytes += int64_t{std::max(list_size, 1)} * number.bytes;
      bytes = bytes || number.is_byte();
    }
    schema_ = arrow::schema(fields, arrow::key_value_metadata(options_.metadata));
    properties.compression(parquet::Compression::SNAPPY)
        ->enable_page_checksum()
        ->disable_statistics()
        ->max_row_group_length(CeilDiv(kRowGroupBytes, row_bytes));
    // Parquet stores a byte in 32 bits, but its index in a dictionary in 8.
    if (!bytes) properties.disable_dictionary();
    return Try([&] {
      return parquet::arrow::FileWriter::Open(
                 *schema_, arrow::system_memory_pool(), output_, properties.build(),
                 parquet::ArrowWriterProperties::Builder().store_schema()->build())
          .Value(&writer_);
    });
  }

  absl::Status Append(std::span<const std::span<const uint8_t>> columns, int64_t rows) override {
    if (rows == 0) return absl::OkStatus();
    arrow::ArrayVector arrays;
    for (int i = 0; i < std::ssize(columns); ++i) {
      const std::shared_ptr<arrow::DataType>& type = schema_->field(i)->type();
      const int list_size = options_.columns[i].list_size;
      const auto values = arrow::MakeArray(arrow::ArrayData::Make(
          list_size > 0 ? type->field(0)->type() : type, rows * std::max(list_size, 1),
          {nullptr, arrow::Buffer::Wrap(columns[i].data(), columns[i].size())}));
      arrays.push_back(
          list_size > 0 ? std::make_shared<arrow::FixedSizeListArray>(type, rows, values) : values);
    }
    const auto batch = arrow::RecordBatch::Make(schema_, rows, std::move(arrays));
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
