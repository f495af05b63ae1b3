#include "data/formats/packed/packed.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "data/formats/name_list.h"
#include "data/formats/record_parts.h"
#include "proto/graph.pb.h"

namespace podring {
namespace {

using storage::BadFile;

constexpr uint32_t kVersion = 2;
constexpr int64_t kMaxTableBytes = 64 << 20;
constexpr int64_t kHeaderBytes = 44;
constexpr int64_t kWordBytes = 4;
constexpr std::string_view kFix = "; copy it again, or run `podring data prepare` again";

// The fields in the order of a record, in which a class comes first.
std::vector<size_t> RecordOrder(const PartSpec& spec) {
  std::vector<size_t> order(spec.fields.size());
  std::iota(order.begin(), order.end(), 0);
  if (spec.classified()) std::ranges::reverse(order);
  return order;
}

int64_t RecordBytes(const PartSpec& spec) {
  int64_t bytes = kWordBytes;
  for (const PartSpec::Field& field : spec.fields) bytes += field.type.bytes();
  return bytes;
}

std::string EncodeTable(const PartSpec& spec) {
  if (spec.classified()) return "";
  proto::Graph table;
  for (const auto& [name, type] : spec.fields) {
    proto::Value& column = *table.add_inputs();
    column.set_name(name);
    column.set_dtype(NameOf(type.dtype));
    for (const int64_t dim : type.dims) column.add_dims()->set_fixed(dim);
  }
  return table.SerializeAsString();
}

// Without the table.
std::string EncodeHeader(const PartSpec& spec, const std::string& table) {
  const TensorType& values = spec.fields.front().type;
  const Shape shape = values.shape();
  std::array<int64_t, 6> words = {
      1,           values.dtype == DType::kUInt8 ? 0 : 1, shape.channels, shape.height, shape.width,
      spec.classes};
  if (!spec.classified()) words = {kVersion, std::ssize(table), crc32c::Crc32c(table)};
  std::string header(kPackedMagic);
  for (const int64_t word : words) AppendNumber<uint32_t>(word, header);
  AppendNumber<uint64_t>(spec.samples, header);
  AppendNumber(crc32c::Crc32c(header), header);
  return header;
}

uint32_t HeaderChecksum(const PartSpec& spec, const std::string& table) {
  return LoadNumber<uint32_t>(&EncodeHeader(spec, table)[kHeaderBytes - kWordBytes]);
}

uint32_t RecordChecksum(const void* record, int64_t bytes, uint32_t header, int64_t index) {
  return crc32c::Crc32c(static_cast<const uint8_t*>(record), bytes - kWordBytes) ^ header ^
         static_cast<uint32_t>(index);
}

// None if the table is corrupt.
absl::StatusOr<std::vector<PartSpec::Field>> ReadTable(const storage::Entry& part, int64_t bytes,
                                                       uint32_t crc32c) {
  std::vector<PartSpec::Field> fields;
  if (bytes > std::min(kMaxTableBytes, part.size - kHeaderBytes)) return fields;
  std::vector<uint8_t> raw(bytes);
  ABSL_RETURN_IF_ERROR(storage::ReadAt(part, kHeaderBytes, raw));
  proto::Graph table;
  if (crc32c::Crc32c(raw.data(), raw.size()) != crc32c ||
      !table.ParseFromArray(raw.data(), static_cast<int>(bytes))) {
    return fields;
  }
  for (const proto::Value& column : table.inputs()) {
    TensorType type = {.dtype = ParseDType(column.dtype())};
    for (const proto::Size& dim : column.dims()) type.dims.push_back(dim.fixed());
    const bool held =
        type.dtype == DType::kUInt8 || type.dtype == DType::kFloat32 || type.dtype == DType::kInt64;
    if (!held || type.size() < 1 || type.size() > kMaxFeatures)
      return std::vector<PartSpec::Field>();
    fields.push_back({.name = column.name(), .type = std::move(type)});
  }
  return fields;
}

// Checks the header, and the size of the file against it.
absl::StatusOr<PartSpec> ReadHeader(const storage::Entry& part) {
  std::array<uint8_t, kHeaderBytes> header{};
  const int64_t size = std::min(part.size, kHeaderBytes);
  ABSL_RETURN_IF_ERROR(storage::ReadAt(part, 0, std::span(header).first(size)));
  const auto word = [&](int offset) { return LoadNumber<uint32_t>(&header[offset]); };

  const std::string_view magic = kPackedMagic.substr(0, size);
  if (!std::equal(magic.begin(), magic.end(), header.begin())) {
    return BadFile(part.uri, "is not a packed file; keep other files out of the dataset's folder");
  }
  if (word(8) > kVersion) {
    return BadFile(part.uri, absl::StrFormat("is in version %d of the packed format, but this "
                                             "podring reads up to version %d; upgrade podring",
                                             word(8), kVersion));
  }
  if (part.size < kHeaderBytes) {
    return BadFile(part.uri, absl::StrCat("is truncated within its header", kFix));
  }
  PartSpec spec;
  const double features = 1.0 * word(16) * word(20) * word(24);
  if (word(8) == kVersion) {
    ABSL_ASSIGN_OR_RETURN(spec.fields, ReadTable(part, word(12), word(16)));
  } else if (word(8) == 1 && word(12) <= 1 && features >= 1 && features <= kMaxFeatures &&
             word(28) >= 1 && word(28) <= kMaxClasses) {
    spec.classes = static_cast<int>(word(28));
    spec.fields = {
        {.type = {word(12) == 0 ? DType::kUInt8 : DType::kFloat32, {word(16), word(20), word(24)}}},
        {.type = {DType::kInt32, {}}}};
  }
  if (word(40) != crc32c::Crc32c(header.data(), 40) || spec.fields.empty()) {
    return BadFile(part.uri, absl::StrCat("has a corrupt header", kFix));
  }

  const int64_t bytes = part.size - kHeaderBytes - std::ssize(EncodeTable(spec));
  spec.samples = bytes / RecordBytes(spec);
  const auto claimed = LoadNumber<uint64_t>(&header[32]);
  if (std::cmp_not_equal(claimed, spec.samples) || bytes != spec.samples * RecordBytes(spec)) {
    return BadFile(part.uri,
                   absl::StrFormat("%s: it has %d bytes for %d records of %d bytes%s",
                                   std::cmp_greater(claimed, spec.samples) ? "is truncated"
                                                                           : "has trailing bytes",
                                   bytes, claimed, RecordBytes(spec), kFix));
  }
  return spec;
}

std::string Describe(const PartSpec& spec) {
  if (!spec.classified())
    return "the columns " + NameList(spec.fields, [](const auto& field) { return field.name; });
  const TensorType& values = spec.fields.front().type;
  return absl::StrFormat("%v %s in %d classes", values.shape(),
                         values.dtype == DType::kUInt8 ? "bytes" : "floats", spec.classes);
}

absl::Status CheckHeader(const storage::Entry& part, const PartSpec& first) {
  ABSL_ASSIGN_OR_RETURN(const PartSpec spec, ReadHeader(part));
  if (spec.fields == first.fields && spec.classes == first.classes) return absl::OkStatus();
  return BadFile(part.uri, absl::StrCat("holds ", Describe(spec), ", but the first part holds ",
                                        Describe(first), "; keep each dataset in its own folder"));
}

class PackedSource : public RandomAccessSource {
 public:
  struct Part {
    storage::Entry file;
    Range samples;
    uint32_t header_checksum = 0;
  };

  PackedSource(Description description, const PartSpec& spec, std::vector<Part> parts)
      : RandomAccessSource(std::move(description)),
        spec_(spec),
        first_record_(kHeaderBytes + std::ssize(EncodeTable(spec))),
        record_bytes_(RecordBytes(spec)),
        offsets_(spec.fields.size()),
        parts_(std::move(parts)) {
    int64_t offset = 0;
    for (const size_t field : RecordOrder(spec))
      offsets_[field] = std::exchange(offset, offset + spec.fields[field].type.bytes());
  }

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    Batch run = {.size = range.size(), .fields = std::vector<Values>(selection.size())};
    run.fields.front().bytes.reserve(range.size() *
                                     DecodedBytes(description(), {selection.front()}));
    auto part = std::ranges::partition_point(
        parts_, [&](const Part& p) { return p.samples.end <= range.begin; });
    for (; part != parts_.end() && part->samples.begin < range.end; ++part) {
      const auto [first, end] = part->samples;
      const Range records = {.begin = std::max(range.begin, first) - first,
                             .end = std::min(range.end, end) - first};
      ABSL_RETURN_IF_ERROR(Append(*part, records, selection, run));
    }
    return run;
  }

 private:
  absl::Status Append(const Part& part, Range records, const Selection& selection,
                      Batch& run) const {
    if (records.empty()) return absl::OkStatus();
    const size_t size = records.size() * record_bytes_;
    const auto raw = std::make_unique_for_overwrite<uint8_t[]>(size);
    ABSL_RETURN_IF_ERROR(storage::ReadAt(part.file, first_record_ + records.begin * record_bytes_,
                                         {raw.get(), size}));
    std::vector<Cells> cells;
    const uint8_t* record = raw.get();
    for (int64_t i = records.begin; i < records.end; ++i, record += record_bytes_) {
      if (LoadNumber<uint32_t>(record + record_bytes_ - kWordBytes) !=
          RecordChecksum(record, record_bytes_, part.header_checksum, i)) {
        ABSL_RETURN_IF_ERROR(CheckHeader(part.file, spec_));
        return BadRecord(part, i, absl::StrCat("fails its checksum", kFix));
      }
      if (spec_.classified() &&
          std::cmp_greater_equal(LoadNumber<uint32_t>(record), spec_.classes)) {
        return BadRecord(part, i,
                         absl::StrCat("has the label ", LoadNumber<uint32_t>(record),
                                      ", which is out of range", kFix));
      }
      for (size_t field = 0; field < selection.size(); ++field) {
        cells.clear();
        for (const int column : selection[field].columns) {
          const TensorType& type = spec_.fields[column].type;
          cells.push_back({NumberTypeOf(type.dtype),
                           {record + offsets_[column], static_cast<size_t>(type.bytes())}});
        }
        const auto misfit = AppendCells(cells, 1, selection[field].type, run.fields[field]);
        if (misfit) return BadRecord(part, i, misfit->complaint);
      }
    }
    return absl::OkStatus();
  }

  absl::Status BadRecord(const Part& part, int64_t index, std::string_view complaint) const {
    return BadFile(part.file.uri,
                   absl::StrCat("record ", index + 1, ", at byte ",
                                first_record_ + index * record_bytes_, ", ", complaint));
  }

  PartSpec spec_;
  int64_t first_record_;
  int64_t record_bytes_;
  std::vector<int64_t> offsets_;  // Of each field within a record.
  std::vector<Part> parts_;       // None is empty.
};

class PackedWriter : public PartWriter {
 public:
  PackedWriter(const PartSpec& spec, storage::Writer& file)
      : spec_(spec),
        file_(file),
        header_checksum_(HeaderChecksum(spec, EncodeTable(spec))),
        bytes_(EncodeHeader(spec, EncodeTable(spec)) + EncodeTable(spec)) {}

  absl::Status Append(const Batch& batch) override {
    const std::vector<size_t> order = RecordOrder(spec_);
    const int64_t record_bytes = RecordBytes(spec_);
    for (int64_t row = 0; row < batch.size; ++row) {
      const size_t start = bytes_.size();
      for (const size_t field : order) {
        const int64_t size = spec_.fields[field].type.bytes();
        bytes_.append(reinterpret_cast<const char*>(batch.Row(field, row, size)), size);
      }
      AppendNumber(RecordChecksum(&bytes_[start], record_bytes, header_checksum_, written_++),
                   bytes_);
      if (std::ssize(bytes_) >= kRunBytes) {
        ABSL_RETURN_IF_ERROR(file_.Append(bytes_));
        bytes_.clear();
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    if (written_ == spec_.samples) return file_.Append(bytes_);
    return absl::InternalError(
        absl::StrCat("a packed part of ", spec_.samples, " samples was given ", written_));
  }

 private:
  PartSpec spec_;
  storage::Writer& file_;
  uint32_t header_checksum_;
  std::string bytes_;
  int64_t written_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenPacked(std::vector<storage::Entry> parts) {
  const auto first = std::ranges::find_if(parts, &storage::Entry::size);
  if (first == parts.end()) return NoSamples(parts);
  ABSL_ASSIGN_OR_RETURN(PartSpec spec, ReadHeader(*first));

  const std::string table = EncodeTable(spec);
  std::vector<PackedSource::Part> filled;
  int64_t total = 0;
  for (const storage::Entry& part : parts) {
    if (part.size == 0) continue;
    const int64_t bytes = part.size - kHeaderBytes - std::ssize(table);
    spec.samples = bytes / RecordBytes(spec);
    // A part without records has none to vouch for it.
    if (spec.samples <= 0 || bytes != spec.samples * RecordBytes(spec)) {
      ABSL_RETURN_IF_ERROR(CheckHeader(part, spec));
      continue;
    }
    filled.push_back({.file = part,
                      .samples = {.begin = total, .end = total + spec.samples},
                      .header_checksum = HeaderChecksum(spec, table)});
    total += spec.samples;
  }
  if (total == 0) return NoSamples(parts);
  Description description{.format = "packed", .uri = UriOfParts(parts), .samples = total};
  for (const auto& [name, type] : spec.fields) {
    description.columns.push_back({.name = name,
                                   .dims = type.dims,
                                   .channels = Column::Channels::kFirst,
                                   .bytes = type.dtype == DType::kUInt8,
                                   .integers = type.dtype == DType::kInt64});
  }
  if (spec.classified()) {
    description.classes = spec.classes;
    description.columns.front().role = Column::Role::kSamples;
    description.columns.back().role = Column::Role::kLabel;
  }
  return std::make_unique<PackedSource>(std::move(description), spec, std::move(filled));
}

absl::StatusOr<std::unique_ptr<PartWriter>> NewPackedWriter(const PartSpec& spec,
                                                            storage::Writer& file) {
  return std::make_unique<PackedWriter>(spec, file);
}

}  // namespace podring
