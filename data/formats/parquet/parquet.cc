#include "data/formats/parquet/parquet.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "common/os/modules.h"
#include "common/text/quoted.h"
#include "data/formats/parquet/arrow/module.h"
#include "data/formats/parquet/layout.h"
#include "data/formats/parquet/rows.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

// In the footer of the files that podring writes, as CxHxW.
constexpr const char* kShapeKey = "podring.shape";
// The footers of a wide table are too large to keep for every part.
constexpr size_t kKeptFooters = 8;

absl::StatusOr<const ParquetModule*> LoadModule() {
  ABSL_ASSIGN_OR_RETURN(void* entry, LoadFromModule("libpodring_parquet.so", "PodringParquetModule",
                                                    "the Parquet module"));
  return reinterpret_cast<decltype(&PodringParquetModule)>(entry)();
}

class StoredInput final : public ParquetInput {
 public:
  explicit StoredInput(Entry file) : file_(std::move(file)) {}

  int64_t size() const override { return file_.size; }
  absl::Status ReadAt(int64_t offset, std::span<uint8_t> into) const override {
    return storage::ReadAt(file_, offset, into);
  }
  absl::Status Fault(std::string_view complaint) const override {
    return BadFile(file_.uri, complaint);
  }

 private:
  Entry file_;
};

struct Part {
  Entry entry;
  std::unique_ptr<ParquetFile> file;
  ParquetLayout layout;
};

absl::StatusOr<std::shared_ptr<const Part>> OpenPart(const Entry& entry,
                                                     const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const ParquetModule* module, LoadModule());
  Part part{.entry = entry};
  ABSL_ASSIGN_OR_RETURN(part.file, module->open(std::make_unique<StoredInput>(entry)));
  // The columns of an empty part may have no types.
  if (std::ranges::any_of(part.file->group_rows(), [](int64_t rows) { return rows > 0; })) {
    absl::StatusOr<ParquetLayout> layout = ChooseParquetLayout(*part.file, options);
    if (!layout.ok()) return BadFile(entry.uri, layout.status().message());
    part.layout = *std::move(layout);
  }
  return std::make_shared<const Part>(std::move(part));
}

absl::Status CheckAlike(const Part& part, const Part& first) {
  const auto column = [](const Part& of, size_t i) {
    return i < of.layout.columns.size() ? &of.file->columns()[of.layout.columns[i]] : nullptr;
  };
  const auto text = [](const ParquetColumn* of) {
    return of == nullptr ? "nothing" : Quoted(absl::StrCat(of->name, ": ", of->type));
  };
  for (size_t i = 0; column(part, i) != nullptr || column(first, i) != nullptr; ++i) {
    const ParquetColumn* ours = column(part, i);
    const ParquetColumn* theirs = column(first, i);
    if (ours == nullptr || theirs == nullptr || ours->name != theirs->name ||
        ours->kind != theirs->kind) {
      return BadFile(part.entry.uri,
                     absl::StrCat("has ", text(ours), " where ", first.entry.name(), " has ",
                                  text(theirs), "; give every part the same columns"));
    }
  }
  return absl::OkStatus();
}

std::optional<std::vector<int>> RecordedShape(const ParquetFile& file) {
  const std::string text = file.Metadata(kShapeKey);
  std::vector<int> dims;
  int64_t values = 1;
  for (const std::string_view word : absl::StrSplit(text, 'x')) {
    int& dim = dims.emplace_back();
    if (!absl::SimpleAtoi(word, &dim) || dim < 1 || dim > kMaxFeatures / values) break;
    values *= dim;
    if (dims.size() == 3) return dims;
  }
  return std::nullopt;
}

Description Describe(const Part& first, const ParquetRows& rows) {
  using enum ParquetRows::Features;
  Description description{.dims = rows.dims, .assumptions = first.layout.assumptions};
  if (rows.label_kind == LabelKind::kNumbers) description.target_size = rows.label_width;
  if (rows.names.size() > 1) description.feature_names = rows.names;
  description.image_bits = rows.image_bits;
  if (rows.features == kRawBytes || rows.image_bits == 8) description.type = ValueType::kByte;
  if (rows.features == kImage) description.channels = Description::Channels::kLast;
  if (rows.features == kRawBytes) {
    description.assumptions.push_back(
        absl::StrCat("each byte of the column ", Quoted(rows.names[0]), " is a pixel"));
  }
  // The record outlives changes that other programs make to the table.
  const std::optional<std::vector<int>> shape = RecordedShape(*first.file);
  if (shape && rows.features == kArray &&
      rows.dims == std::vector{(*shape)[0] * (*shape)[1] * (*shape)[2]}) {
    description.dims = *shape;
    description.channels = Description::Channels::kFirst;
  }
  return description;
}

// The row groups that have rows, and how to decode them.
struct Contents {
  struct Group {
    int part = 0;
    int index = 0;
  };

  std::vector<Entry> parts;
  std::vector<Group> groups;
  ReadOptions options;
  ParquetRows rows;
};

class ParquetSource final : public Source {
 public:
  ParquetSource(Description description, Contents contents)
      : Source(std::move(description)), contents_(std::move(contents)) {}

  int64_t pieces() const override { return std::ssize(contents_.groups); }

  absl::Status Scan(int64_t piece, Sink sink) const override {
    const Contents::Group group = contents_.groups[piece];
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Part> part,
                          Open(contents_.parts[group.part]));
    return part->file->Scan(group.index, part->layout.columns, contents_.rows.batch_rows(),
                            [&](const ParquetBatch& batch) -> absl::StatusOr<bool> {
                              absl::StatusOr<Samples> run = contents_.rows.Decode(batch);
                              if (!run.ok()) {
                                return BadFile(part->entry.uri, run.status().message());
                              }
                              ABSL_RETURN_IF_ERROR(sink(*std::move(run)));
                              return true;
                            });
  }

 private:
  absl::StatusOr<std::shared_ptr<const Part>> Open(const Entry& entry) const {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<const Part>& part : recent_) {
      if (part->entry.uri == entry.uri) return part;
    }
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Part> part, OpenPart(entry, contents_.options));
    if (recent_.size() == kKeptFooters) recent_.pop_front();
    return recent_.emplace_back(std::move(part));
  }

  Contents contents_;
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<const Part>> recent_;
};

class ParquetWriter final : public PartWriter {
 public:
  explicit ParquetWriter(std::unique_ptr<ParquetEncoder> encoder) : encoder_(std::move(encoder)) {}

  absl::Status Append(const Samples& samples) override { return encoder_->Append(samples); }
  absl::Status Finish() override { return encoder_->Finish(); }

 private:
  std::unique_ptr<ParquetEncoder> encoder_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenParquet(std::vector<Entry> parts,
                                                    const ReadOptions& options) {
  const std::string uri = UriOfParts(parts);
  Contents contents{.parts = std::move(parts), .options = options};
  std::shared_ptr<const Part> first;  // That has rows.
  int64_t samples = 0;
  for (int i = 0; i < std::ssize(contents.parts); ++i) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Part> part,
                          OpenPart(contents.parts[i], options));
    if (part->layout.columns.empty()) continue;
    if (first == nullptr) first = part;
    ABSL_RETURN_IF_ERROR(CheckAlike(*part, *first));
    const std::vector<int64_t>& group_rows = part->file->group_rows();
    for (int group = 0; group < std::ssize(group_rows); ++group) {
      if (group_rows[group] > 0) contents.groups.push_back({.part = i, .index = group});
      samples += group_rows[group];
    }
  }
  if (first == nullptr) return BadFile(uri, "is empty, with no rows; give a table that has some");

  ABSL_ASSIGN_OR_RETURN(contents.rows, ParquetRows::Probe(first->entry.uri, *first->file,
                                                          contents.groups.front().index,
                                                          first->layout.columns, options));
  Description description = Describe(*first, contents.rows);
  description.format = "Parquet";
  description.uri = uri;
  description.samples = samples;
  return std::make_unique<ParquetSource>(std::move(description), std::move(contents));
}

absl::StatusOr<std::unique_ptr<PartWriter>> NewParquetWriter(const PartSpec& spec,
                                                             storage::Writer& file) {
  ABSL_ASSIGN_OR_RETURN(const ParquetModule* module, LoadModule());
  const ParquetEncoder::Options options{.type = spec.type,
                                        .features = static_cast<int>(spec.shape.size()),
                                        .metadata_key = kShapeKey,
                                        .metadata_value = absl::StrCat(spec.shape)};
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ParquetEncoder> encoder, module->create(options, file));
  return std::make_unique<ParquetWriter>(std::move(encoder));
}

}  // namespace podring
