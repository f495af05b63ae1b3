#include "data/formats/arrow/module.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/statistics.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "common/range.h"
#include "common/text/quoted.h"
#include "data/formats/arrow/cells.h"
#include "data/formats/arrow/csv.h"
#include "data/formats/arrow/encoder.h"
#include "data/formats/arrow/raw.h"

namespace podring {
namespace {

// A row group of many columns is fetched in one read if it is no larger than this. Otherwise its
// columns share as much for their buffers.
constexpr int64_t kFetchBytes = 64 << 20;
constexpr int64_t kMinBufferBytes = 16 << 10;
constexpr int64_t kMaxBufferBytes = 1 << 20;
// Arrow holds a page and a dictionary of each column, of whatever size the file claims.
constexpr int64_t kMaxDecodingBytes = int64_t{2} << 30;

// One reader's view of the file. It keeps storage's error, which Arrow would reword.
class Input final : public arrow::io::RandomAccessFile {
 public:
  explicit Input(const ParquetInput& input) : input_(input) {}

  absl::Status Fetch(Range range) {
    fetched_range_ = range;
    fetched_.resize(range.size());
    return input_.ReadAt(range.begin, fetched_);
  }

  // Runs a step of Arrow's, which may report an error or throw it.
  absl::Status Try(absl::FunctionRef<arrow::Status()> step) const {
    arrow::Status result;
    try {
      result = step();
    } catch (const std::exception& error) {
      result = arrow::Status::IOError(error.what());
    }
    if (result.ok() || !status_.ok()) return status_;
    return input_.Fault(
        absl::StrCat("cannot be read as Parquet (", Quoted(result.message()),
                     "); if it is truncated or corrupt, write or download it again"));
  }

  arrow::Result<int64_t> GetSize() override { return input_.size(); }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0 || position > input_.size()) return arrow::Status::IOError("bad offset");
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t size, void* into) override {
    const std::span bytes(static_cast<uint8_t*>(into), Available(size));
    const int64_t begin = std::exchange(position_, position_ + std::ssize(bytes));
    if (fetched_range_.contains(begin) && position_ <= fetched_range_.end) {
      std::copy_n(&fetched_[begin - fetched_range_.begin], bytes.size(), bytes.begin());
    } else if (!bytes.empty()) {
      status_.Update(input_.ReadAt(begin, bytes));
    }
    if (!status_.ok()) return arrow::Status::IOError(status_.message());
    return std::ssize(bytes);
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(Available(size), arrow::system_memory_pool()));
    ARROW_RETURN_NOT_OK(Read(buffer->size(), buffer->mutable_data()));
    return buffer;
  }

 private:
  int64_t Available(int64_t size) const {
    return std::clamp<int64_t>(size, 0, input_.size() - position_);
  }

  const ParquetInput& input_;
  absl::Status status_;
  int64_t position_ = 0;
  Range fetched_range_;
  std::vector<uint8_t> fetched_;
};

void AddLeaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) AddLeaves(child, leaves);
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(std::unique_ptr<ParquetInput> input) : input_(std::move(input)) {}

  absl::Status ReadFooter() {
    const auto input = std::make_shared<Input>(*input_);
    return input->Try([&] {
      ARROW_ASSIGN_OR_RAISE(const auto reader,
                            parquet::arrow::OpenFile(input, arrow::system_memory_pool()));
      footer_ = reader->parquet_reader()->metadata();
      for (const parquet::arrow::SchemaField& column : reader->manifest().schema_fields) {
        const arrow::DataType& type = *column.field->type();
        columns_.push_back(
            {.name = column.field->name(), .type = type.ToString(), .kind = KindOf(type)});
        AddLeaves(column, leaves_.emplace_back());
        const bool is_list = type.id() == arrow::Type::LIST || type.id() == arrow::Type::LARGE_LIST;
        columns_.back().may_be_ragged = is_list && type.field(0)->type()->num_fields() == 0;
        columns_.back().has_nulls =
            column.is_leaf() && column.field->nullable() && HasNulls(column.column_index);
      }
      int64_t rows = 0;
      for (int group = 0; group < footer_->num_row_groups(); ++group) {
        const int64_t count = footer_->RowGroup(group)->num_rows();
        if (count < 0 || count > kMaxRows - rows) return arrow::Status::Invalid("bad row count");
        first_rows_.push_back(std::exchange(rows, rows + count));
        group_rows_.push_back(count);
      }
      return rows == footer_->num_rows() ? arrow::Status::OK()
                                         : arrow::Status::Invalid("its row counts disagree");
    });
  }

  const std::vector<ParquetColumn>& columns() const override { return columns_; }
  const std::vector<int64_t>& group_rows() const override { return group_rows_; }

  std::string Metadata(const std::string& key) const override {
    const auto& metadata = footer_->key_value_metadata();
    return metadata == nullptr ? "" : metadata->Get(key).ValueOr("");
  }

  absl::Status Scan(int group, std::span<const int> columns, int64_t batch_rows,
                    Visitor visit) const override {
    return ForEachBatch(group, columns, batch_rows,
                        [&](const arrow::RecordBatch& batch, int64_t row) -> absl::StatusOr<bool> {
                          ParquetBatch cells{.first_row = row, .rows = batch.num_rows()};
                          ABSL_ASSIGN_OR_RETURN(cells.columns, Convert(batch, row, ToCells));
                          return visit(cells);
                        });
  }

  absl::Status ScanRaw(int group, std::span<const int> columns, int64_t batch_rows,
                       RawSink sink) const override {
    return ForEachBatch(
        group, columns, batch_rows,
        [&](const arrow::RecordBatch& batch, int64_t first) -> absl::StatusOr<bool> {
          RawBatch raw = {.size = batch.num_rows(),
                          .blame = [&](int64_t row, std::string_view complaint) {
                            return input_->Fault(absl::StrCat("row ", first + row, complaint));
                          }};
          ABSL_ASSIGN_OR_RETURN(raw.columns, Convert(batch, first, ToRaw));
          ABSL_RETURN_IF_ERROR(sink(std::move(raw)));
          return true;
        });
  }

 private:
  static constexpr int64_t kMaxRows = int64_t{1} << 36;

  bool HasNulls(int leaf) const {
    for (int group = 0; group < footer_->num_row_groups(); ++group) {
      const auto counts = footer_->RowGroup(group)->ColumnChunk(leaf)->encoded_statistics();
      if (counts != nullptr && counts->has_null_count && counts->null_count > 0) return true;
    }
    return false;
  }

  // `visit` takes a batch and its first row, and returns whether to go on.
  absl::Status ForEachBatch(
      int group, std::span<const int> columns, int64_t batch_rows,
      absl::FunctionRef<absl::StatusOr<bool>(const arrow::RecordBatch&, int64_t)> visit) const {
    std::vector<int> leaves;
    for (const int column : columns) {
      leaves.insert(leaves.end(), leaves_[column].begin(), leaves_[column].end());
    }
    arrow::ProxyMemoryPool counted(arrow::system_memory_pool());
    arrow::CappedMemoryPool pool(&counted, kMaxDecodingBytes);
    const auto input = std::make_shared<Input>(*input_);
    std::unique_ptr<parquet::arrow::FileReader> reader;
    std::unique_ptr<arrow::RecordBatchReader> batches;
    Range extent;
    ABSL_RETURN_IF_ERROR(input->Try([&] { return FindExtent(group, leaves).Value(&extent); }));
    if (columns.size() > 2 && extent.size() <= kFetchBytes) {
      ABSL_RETURN_IF_ERROR(input->Fetch(extent));
    }
    ABSL_RETURN_IF_ERROR(input->Try([&] {
      ARROW_ASSIGN_OR_RAISE(reader, NewReader(input, &pool, std::ssize(leaves), batch_rows));
      return reader->GetRecordBatchReader({group}, leaves).Value(&batches);
    }));

    const Range rows{.begin = first_rows_[group], .end = first_rows_[group] + group_rows_[group]};
    for (int64_t row = rows.begin; row < rows.end;) {
      std::shared_ptr<arrow::RecordBatch> batch;
      ABSL_RETURN_IF_ERROR(input->Try([&] {
        ARROW_RETURN_NOT_OK(batches->ReadNext(&batch));
        if (batch == nullptr || batch->num_rows() == 0 || batch->num_rows() > rows.end - row) {
          return arrow::Status::Invalid("row group ", group, " does not have the rows it claims");
        }
        return batch->Validate();
      }));
      ABSL_ASSIGN_OR_RETURN(const bool more, visit(*batch, row));
      if (!more) break;
      row += batch->num_rows();
    }
    return absl::OkStatus();
  }

  // The part of the file that holds these columns of a row group.
  arrow::Result<Range> FindExtent(int group, std::span<const int> leaves) const {
    const auto metadata = footer_->RowGroup(group);
    Range extent{.begin = input_->size(), .end = 0};
    for (const int leaf : leaves) {
      const auto chunk = metadata->ColumnChunk(leaf);
      int64_t begin = chunk->data_page_offset();
      if (chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0) {
        begin = std::min(begin, chunk->dictionary_page_offset());
      }
      const int64_t size = chunk->total_compressed_size();
      if (begin < 0 || size < 0 || size > input_->size() - begin) {
        return arrow::Status::Invalid("row group ", group, " lies outside the file");
      }
      extent = {.begin = std::min(extent.begin, begin), .end = std::max(extent.end, begin + size)};
    }
    return extent;
  }

  arrow::Result<std::unique_ptr<parquet::arrow::FileReader>> NewReader(
      const std::shared_ptr<Input>& input, arrow::MemoryPool* pool, int64_t leaves,
      int64_t batch_rows) const {
    parquet::ReaderProperties pages(pool);
    pages.set_page_checksum_verification(true);
    pages.enable_buffered_stream();
    pages.set_buffer_size(std::clamp(kFetchBytes / leaves, kMinBufferBytes, kMaxBufferBytes));
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    arrays.set_batch_size(batch_rows);
    return parquet::arrow::FileReader::Make(
        pool, parquet::ParquetFileReader::Open(input, pages, footer_), arrays);
  }

  template <typename Converted>
  absl::StatusOr<std::vector<Converted>> Convert(
      const arrow::RecordBatch& batch, int64_t first_row,
      absl::StatusOr<Converted> (&convert)(const std::shared_ptr<arrow::Array>&, int64_t)) const {
    std::vector<Converted> result;
    for (int i = 0; i < batch.num_columns(); ++i) {
      absl::StatusOr<Converted> cells = convert(batch.column(i), first_row);
      if (!cells.ok()) {
        return input_->Fault(
            absl::StrCat("column ", Quoted(batch.column_name(i)), ", ", cells.status().message()));
      }
      result.push_back(*std::move(cells));
    }
    return result;
  }

  std::unique_ptr<ParquetInput> input_;
  std::shared_ptr<parquet::FileMetaData> footer_;
  std::vector<ParquetColumn> columns_;
  std::vector<std::vector<int>> leaves_;  // By column: Parquet's own columns, which are not nested.
  std::vector<int64_t> group_rows_;
  std::vector<int64_t> first_rows_;
};

absl::StatusOr<std::unique_ptr<ParquetFile>> OpenArrowFile(std::unique_ptr<ParquetInput> input) {
  auto file = std::make_unique<ArrowFile>(std::move(input));
  ABSL_RETURN_IF_ERROR(file->ReadFooter());
  return file;
}

}  // namespace

const ArrowModule* PodringArrowModule() {
  static constexpr ArrowModule kModule{.open = OpenArrowFile,
                                       .create = NewArrowEncoder,
                                       .create_table = NewArrowTableWriter,
                                       .split_csv = SplitCsvRecords};
  return &kModule;
}

}  // namespace podring
