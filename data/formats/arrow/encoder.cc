#include "data/formats/arrow/encoder.h"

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
#include "data/formats/arrow/raw.h"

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

// A Parquet file that is being written.
class RecordWriter {
 public:
  explicit RecordWriter(storage::Writer& file) : output_(std::make_shared<Output>(file)) {}
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  // Destroying Arrow's writer would otherwise complete the file.
  ~RecordWriter() { output_->Abandon(); }

  const arrow::Schema& schema() const { return *schema_; }

  absl::Status Open(std::shared_ptr<arrow::Schema> schema, int64_t row_bytes,
                    parquet::WriterProperties::Builder& properties) {
    schema_ = std::move(schema);
    properties.compression(parquet::Compression::SNAPPY)
        ->enable_page_checksum()
        ->max_row_group_length(CeilDiv(kRowGroupBytes, row_bytes));
    return Try([&] {
      return parquet::arrow::FileWriter::Open(
                 *schema_, arrow::system_memory_pool(), output_, properties.build(),
                 parquet::ArrowWriterProperties::Builder().store_schema()->build())
          .Value(&writer_);
    });
  }

  absl::Status Write(int64_t rows, arrow::ArrayVector arrays) {
    const auto batch = arrow::RecordBatch::Make(schema_, rows, std::move(arrays));
    return Try([&] { return writer_->WriteRecordBatch(*batch); });
  }

  absl::Status Close() {
    return Try([&] { return writer_->Close(); });
  }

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

 private:
  std::shared_ptr<Output> output_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

class ArrowTableWriter final : public TableWriter {
 public:
  explicit ArrowTableWriter(storage::Writer& file) : writer_(file) {}

  absl::Status Start(const RawBatch& table) {
    ABSL_ASSIGN_OR_RETURN(const arrow::ArrayVector arrays, ArraysOf(table));
    arrow::FieldVector fields;
    for (size_t i = 0; i < arrays.size(); ++i)
      fields.push_back(arrow::field(table.columns[i].name, arrays[i]->type()));
    parquet::WriterProperties::Builder properties;
    return writer_.Open(arrow::schema(fields), std::ssize(fields) * int64_t{sizeof(double)},
                        properties);
  }

  absl::Status Append(const RawBatch& batch) override {
    ABSL_ASSIGN_OR_RETURN(arrow::ArrayVector arrays, ArraysOf(batch));
    return writer_.Write(batch.size, std::move(arrays));
  }

  absl::Status Finish() override { return writer_.Close(); }

 private:
  absl::StatusOr<arrow::ArrayVector> ArraysOf(const RawBatch& batch) const {
    arrow::ArrayVector arrays;
    for (const RawColumn& column : batch.columns) {
      ABSL_RETURN_IF_ERROR(
          writer_.Try([&] { return FromRaw(column).Value(&arrays.emplace_back()); }));
    }
    return arrays;
  }

  RecordWriter writer_;
};

class ArrowEncoder final : public ParquetEncoder {
 public:
  ArrowEncoder(Options options, storage::Writer& file)
      : options_(std::move(options)), writer_(file) {}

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
    properties.disable_statistics();
    // Parquet stores a byte in 32 bits, but its index in a dictionary in 8.
    if (!bytes) properties.disable_dictionary();
    return writer_.Open(arrow::schema(fields, arrow::key_value_metadata(options_.metadata)),
                        row_bytes, properties);
  }

  absl::Status Append(std::span<const std::span<const uint8_t>> columns, int64_t rows) override {
    if (rows == 0) return absl::OkStatus();
    arrow::ArrayVector arrays;
    for (int i = 0; i < std::ssize(columns); ++i) {
      const std::shared_ptr<arrow::DataType>& type = writer_.schema().field(i)->type();
      const int list_size = options_.columns[i].list_size;
      const auto values = arrow::MakeArray(arrow::ArrayData::Make(
          list_size > 0 ? type->field(0)->type() : type, rows * std::max(list_size, 1),
          {nullptr, arrow::Buffer::Wrap(columns[i].data(), columns[i].size())}));
      arrays.push_back(
          list_size > 0 ? std::make_shared<arrow::FixedSizeListArray>(type, rows, values) : values);
    }
    return writer_.Write(rows, std::move(arrays));
  }

  absl::Status Finish() override { return writer_.Close(); }

 private:
  Options options_;
  RecordWriter writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TableWriter>> NewArrowTableWriter(const RawBatch& columns,
                                                                 storage::Writer& file) {
  auto writer = std::make_unique<ArrowTableWriter>(file);
  ABSL_RETURN_IF_ERROR(writer->Start(columns));
  return writer;
}

absl::StatusOr<std::unique_ptr<ParquetEncoder>> NewArrowEncoder(
    const ParquetEncoder::Options& options, storage::Writer& file) {
  auto encoder = std::make_unique<ArrowEncoder>(options, file);
  ABSL_RETURN_IF_ERROR(encoder->Start());
  return encoder;
}

}  // namespace podring
