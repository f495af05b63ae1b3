#include "data/formats/packed/packed.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;

constexpr uint32_t kVersion = 1;
constexpr int64_t kHeaderBytes = 44;
constexpr int64_t kWordBytes = 4;
constexpr std::string_view kFix = "; copy it again, or run `podring data prepare` again";

int64_t ValueBytes(const PartSpec& spec) { return spec.shape.size() * SizeOf(spec.type); }
int64_t RecordBytes(const PartSpec& spec) { return ValueBytes(spec) + 2 * kWordBytes; }

std::string EncodeHeader(const PartSpec& spec) {
  std::string header(kPackedMagic);
  AppendNumber(kVersion, header);
  for (const int word : {spec.type == ValueType::kByte ? 0 : 1, spec.shape.channels,
                         spec.shape.height, spec.shape.width, spec.classes}) {
    AppendNumber<uint32_t>(word, header);
  }
  AppendNumber<uint64_t>(spec.samples, header);
  AppendNumber(crc32c::Crc32c(header), header);
  return header;
}

uint32_t HeaderChecksum(const PartSpec& spec) {
  return LoadNumber<uint32_t>(&EncodeHeader(spec)[kHeaderBytes - kWordBytes]);
}

uint32_t RecordChecksum(const void* record, int64_t value_bytes, uint32_t header, int64_t index) {
  return crc32c::Crc32c(static_cast<const uint8_t*>(record), kWordBytes + value_bytes) ^ header ^
         static_cast<uint32_t>(index);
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
  const double features = 1.0 * word(16) * word(20) * word(24);
  if (word(40) != crc32c::Crc32c(header.data(), 40) || word(8) == 0 || word(12) > 1 ||
      features < 1 || features > kMaxFeatures || word(28) > kMaxClasses) {
    return BadFile(part.uri, absl::StrCat("has a corrupt header", kFix));
  }
  PartSpec spec{.shape = {.channels = static_cast<int>(word(16)),
                          .height = static_cast<int>(word(20)),
                          .width = static_cast<int>(word(24))},
                .type = word(12) == 0 ? ValueType::kByte : ValueType::kFloat,
                .classes = static_cast<int>(word(28))};
  spec.samples = (part.size - kHeaderBytes) / RecordBytes(spec);
  const auto claimed = LoadNumber<uint64_t>(&header[32]);
  if (std::cmp_not_equal(claimed, spec.samples) ||
      part.size != kHeaderBytes + spec.samples * RecordBytes(spec)) {
    return BadFile(part.uri,
                   absl::StrFormat("%s: it has %d bytes for %d records of %d bytes%s",
                                   std::cmp_greater(claimed, spec.samples) ? "is truncated"
                                                                           : "has trailing bytes",
                                   part.size - kHeaderBytes, claimed, RecordBytes(spec), kFix));
  }
  return spec;
}

std::string Describe(const PartSpec& spec) {
  return absl::StrFormat("%v %s in %d classes", spec.shape,
                         spec.type == ValueType::kByte ? "bytes" : "floats", spec.classes);
}

absl::Status CheckHeader(const storage::Entry& part, const PartSpec& first) {
  ABSL_ASSIGN_OR_RETURN(const PartSpec spec, ReadHeader(part));
  if (spec.shape == first.shape && spec.type == first.type && spec.classes == first.classes) {
    return absl::OkStatus();
  }
  return BadFile(part.uri, absl::StrCat("holds ", Describe(spec), ", but the first part holds ",
                                        Describe(first), "; keep each dataset in its own folder"));
}

bool AllFinite(const uint8_t* floats, int64_t bytes) {
  // Only an exponent of all ones carries into the sign, and two floats are tested at once.
  constexpr uint64_t kExponents = 0x7f8000007f800000;
  constexpr uint64_t kOnes = 0x0080000000800000;
  uint64_t carries = (LoadNumber<uint32_t>(floats + bytes - kWordBytes) & kExponents) + kOnes;
  for (int64_t at = 0; at + 2 * kWordBytes <= bytes; at += 2 * kWordBytes) {
    carries |= (LoadNumber<uint64_t>(floats + at) & kExponents) + kOnes;
  }
  return (carries & 0x8000000080000000) == 0;
}

class PackedSource : public RandomAccessSource {
 public:
  struct Part {
    storage::Entry file;
    Range samples;
    uint32_t header_checksum = 0;
  };

  PackedSource(Description description, const PartSpec& spec, std::vector<Part> parts)
      : RandomAccessSource(std::move(description)), spec_(spec), parts_(std::move(parts)) {}

  absl::StatusOr<Samples> Read(Range range) const override {
    Samples run{.type = spec_.type};
    run.values.reserve(range.size() * RecordBytes(spec_));
    run.labels.reserve(range.size());
    auto part = std::ranges::partition_point(
        parts_, [&](const Part& p) { return p.samples.end <= range.begin; });
    for (; part != parts_.end() && part->samples.begin < range.end; ++part) {
      const auto [first, end] = part->samples;
      ABSL_RETURN_IF_ERROR(Append(
          *part,
          {.begin = std::max(range.begin, first) - first, .end = std::min(range.end, end) - first},
          run));
    }
    return run;
  }

 private:
  // Reads the records into the run's own memory, and closes the gaps between their values.
  absl::Status Append(const Part& part, Range records, Samples& run) const {
    if (records.empty()) return absl::OkStatus();
    const int64_t value_bytes = ValueBytes(spec_);
    const int64_t record_bytes = RecordBytes(spec_);
    uint8_t* out = AddValues<uint8_t>(run, records.size() * record_bytes);
    ABSL_RETURN_IF_ERROR(storage::ReadAt(part.file, kHeaderBytes + records.begin * record_bytes,
                                         std::span(out, records.size() * record_bytes)));
    const uint8_t* record = out;
    for (int64_t i = records.begin; i < records.end; ++i) {
      const uint8_t* const values = record + kWordBytes;
      const auto label = LoadNumber<uint32_t>(record);
      if (LoadNumber<uint32_t>(values + value_bytes) !=
          RecordChecksum(record, value_bytes, part.header_checksum, i)) {
        ABSL_RETURN_IF_ERROR(CheckHeader(part.file, spec_));
        return BadRecord(part, i, "fails its checksum");
      }
      if (std::cmp_greater_equal(label, spec_.classes)) {
        return BadRecord(part, i, absl::StrCat("has the label ", label, ", which is out of range"));
      }
      if (spec_.type == ValueType::kFloat && !AllFinite(values, value_bytes)) {
        return BadRecord(part, i, "has a value that is not finite");
      }
      run.labels.push_back(static_cast<int32_t>(label));
      std::memmove(out, values, value_bytes);
      out += value_bytes;
      record += record_bytes;
    }
    run.values.resize(out - run.values.data());
    return absl::OkStatus();
  }

  absl::Status BadRecord(const Part& part, int64_t index, std::string_view complaint) const {
    return BadFile(part.file.uri,
                   absl::StrCat("record ", index + 1, ", at byte ",
                                kHeaderBytes + index * RecordBytes(spec_), ", ", complaint, kFix));
  }

  PartSpec spec_;
  std::vector<Part> parts_;  // None is empty.
};

class PackedWriter : public PartWriter {
 public:
  PackedWriter(const PartSpec& spec, storage::Writer& file)
      : spec_(spec),
        file_(file),
        header_checksum_(HeaderChecksum(spec)),
        bytes_(EncodeHeader(spec)) {}

  absl::Status Append(const Samples& samples) override {
    const int64_t value_bytes = ValueBytes(spec_);
    for (int64_t i = 0; i < samples.size(); ++i) {
      const size_t start = bytes_.size();
      AppendNumber(samples.labels[i], bytes_);
      bytes_.append(reinterpret_cast<const char*>(&samples.values[i * value_bytes]), value_bytes);
      AppendNumber(RecordChecksum(&bytes_[start], value_bytes, header_checksum_, written_++),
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

  std::vector<PackedSource::Part> filled;
  int64_t total = 0;
  for (const storage::Entry& part : parts) {
    if (part.size == 0) continue;
    spec.samples = (part.size - kHeaderBytes) / RecordBytes(spec);
    // A part without records has none to vouch for it.
    if (spec.samples <= 0 || part.size != kHeaderBytes + spec.samples * RecordBytes(spec)) {
      ABSL_RETURN_IF_ERROR(CheckHeader(part, spec));
      continue;
    }
    filled.push_back({.file = part,
                      .samples = {.begin = total, .end = total + spec.samples},
                      .header_checksum = HeaderChecksum(spec)});
    total += spec.samples;
  }
  if (total == 0) return NoSamples(parts);
  Description description{.format = "packed",
                          .uri = UriOfParts(parts),
                          .dims = {spec.shape.channels, spec.shape.height, spec.shape.width},
                          .channels = Description::Channels::kFirst,
                          .samples = total,
                          .type = spec.type,
                          .classes = spec.classes};
  return std::make_unique<PackedSource>(std::move(description), spec, std::move(filled));
}

absl::StatusOr<std::unique_ptr<PartWriter>> NewPackedWriter(const PartSpec& spec,
                                                            storage::Writer& file) {
  return std::make_unique<PackedWriter>(spec, file);
}

}  // namespace podring
