#include "data/formats/cifar/cifar.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <utf8_validity.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

constexpr int64_t kSide = 32;
constexpr int64_t kImageBytes = 3 * kSide * kSide;
constexpr int64_t kMaxNamesBytes = 1 << 20;
constexpr int kTrainingBatches = 5;

// A kind of record, with the label that is read from it.
struct Variant {
  std::string_view format;
  int64_t label_bytes = 0;
  int64_t label_at = 0;
  std::string_view label_name;
  std::string_view names_file;
  int classes = 0;

  int64_t record_bytes() const { return label_bytes + kImageBytes; }
};

constexpr Variant kCifar10 = {.format = "CIFAR-10",
                              .label_bytes = 1,
                              .label_name = "label",
                              .names_file = "batches.meta.txt",
                              .classes = 10};
constexpr Variant kCoarse = {.format = "CIFAR-100",
                             .label_bytes = 2,
                             .label_name = "coarse_label",
                             .names_file = "coarse_label_names.txt",
                             .classes = 20};
constexpr Variant kFine = {.format = "CIFAR-100",
                           .label_bytes = 2,
                           .label_at = 1,
                           .label_name = "fine_label",
                           .names_file = "fine_label_names.txt",
                           .classes = 100};

bool IsTrainingBatch(std::string_view name) {
  return name.starts_with("data_batch_") && name.ends_with(".bin");
}

bool IsBatch(std::string_view name) { return IsTrainingBatch(name) || name == "test_batch.bin"; }

std::string NamesBeside(const Entry& file, const Variant& variant) {
  return storage::Join(storage::Parent(file.uri), variant.names_file);
}

absl::StatusOr<const Variant*> ChooseVariant(const Entry& file, const ReadOptions& options) {
  if (IsBatch(file.name())) return &kCifar10;
  const std::string& chosen = options.label_column;
  if (chosen.empty()) return options.remembered_label == kCoarse.label_name ? &kCoarse : &kFine;
  for (const Variant* variant : {&kFine, &kCoarse}) {
    if (chosen == variant->label_name) return variant;
  }
  return BadFile(file.uri, absl::StrCat("has no label ", Quoted(chosen),
                                        "; give --label-column fine_label or coarse_label"));
}

// One on each line. None if there is no such file.
absl::StatusOr<std::vector<std::string>> ReadClassNames(const std::string& uri) {
  std::vector<std::string> names;
  const absl::StatusOr<std::string> text = storage::ReadFile(uri, kMaxNamesBytes);
  // S3 denies, and does not say that a key is absent, to those who may not list it.
  if (absl::IsNotFound(text.status()) || absl::IsPermissionDenied(text.status())) return names;
  ABSL_RETURN_IF_ERROR(text.status());
  if (!utf8_range::IsStructurallyValid(*text))
    return BadFile(uri, "is not UTF-8 text; download it again, or remove it");
  for (const std::string_view line : absl::StrSplit(*text, '\n', absl::SkipWhitespace())) {
    const std::string_view name = absl::StripAsciiWhitespace(line);
    if (std::ranges::count(names, name) > 0)
      return BadFile(uri, absl::StrCat("names the class ", Quoted(name), " twice; correct it"));
    if (names.size() > UINT8_MAX) return BadFile(uri, "names over 256 classes; download it again");
    names.emplace_back(name);
  }
  return names;
}

class CifarSource final : public RandomAccessSource {
 public:
  CifarSource(Description description, std::vector<Entry> parts, const Variant& variant)
      : RandomAccessSource(std::move(description)), parts_(std::move(parts)), variant_(variant) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    Decoded decoded;
    int64_t first = 0;
    for (const Entry& part : parts_) {
      const int64_t count = part.size / variant_.record_bytes();
      const Range records = {.begin = std::max<int64_t>(range.begin - first, 0),
                             .end = std::min(range.end - first, count)};
      if (records.begin < records.end) {
        ABSL_RETURN_IF_ERROR(Decode(part, records, decoded));
      }
      first += count;
    }
    Batch run = {.size = range.size()};
    for (const Selected& field : selection) {
      std::vector<Cells> cells;
      cells.reserve(field.columns.size());
      for (const int column : field.columns)
        cells.push_back(Cells::Of<uint8_t>(column == 0 ? decoded.pixels : decoded.labels));
      if (const auto misfit = AppendCells(cells, run.size, field.type, run.fields.emplace_back())) {
        return BadFile(description().uri,
                       absl::StrCat("sample ", range.begin + misfit->row, " ", misfit->complaint));
      }
    }
    return run;
  }

 private:
  struct Decoded {
    std::vector<uint8_t> pixels;
    std::vector<uint8_t> labels;
  };

  absl::Status Decode(const Entry& part, Range records, Decoded& into) const {
    const int64_t size = variant_.record_bytes();
    std::vector<uint8_t> bytes(records.size() * size);
    ABSL_RETURN_IF_ERROR(storage::ReadAt(part, records.begin * size, bytes));
    for (int64_t i = 0; i < records.size(); ++i) {
      const std::span<const uint8_t> record = std::span(bytes).subspan(i * size, size);
      const int label = record[variant_.label_at];
      if (const int classes = *description().classes; label >= classes) {
        return BadFile(part.uri, absl::StrCat("record ", records.begin + i, " has the label ",
                                              label, ", which is out of range 0 to ", classes - 1,
                                              "; download the dataset again"));
      }
      into.labels.push_back(label);
      into.pixels.insert(into.pixels.end(), record.end() - kImageBytes, record.end());
    }
    return absl::OkStatus();
  }

  std::vector<Entry> parts_;
  const Variant& variant_;
};

}  // namespace

bool IsCifarFile(const Entry& file) {
  if (file.folder) return false;
  const std::string name = file.name();
  if (name != "train.bin" && name != "test.bin") return IsBatch(name);
  return file.size % kFine.record_bytes() == 0 || storage::Stat(NamesBeside(file, kFine)).ok();
}

absl::StatusOr<std::unique_ptr<Source>> OpenCifar(std::vector<Entry> parts,
                                                  const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Variant* variant, ChooseVariant(parts.front(), options));
  Description description = {.format = std::string(variant->format), .uri = UriOfParts(parts)};
  int64_t& samples = description.samples.emplace(0);
  for (const Entry& part : parts) {
    if (part.size == 0 || part.size % variant->record_bytes() != 0) {
      return BadFile(part.uri, absl::StrCat("is truncated: it has ", part.size, " bytes, and each ",
                                            variant->format, " record takes ",
                                            variant->record_bytes(), "; download it again"));
    }
    samples += part.size / variant->record_bytes();
  }
  ABSL_ASSIGN_OR_RETURN(description.class_names,
                        ReadClassNames(NamesBeside(parts.front(), *variant)));
  const auto named = static_cast<int>(description.class_names.size());
  description.classes = named > 0 ? named : variant->classes;
  description.columns = {
      {.name = "image",
       .dims = {3, kSide, kSide},
       .role = Column::Role::kSamples,
       .channels = Column::Channels::kFirst,
       .image_bits = 8,
       .bytes = true},
      {.name = std::string(variant->label_name), .role = Column::Role::kLabel, .bytes = true}};
  if (IsTrainingBatch(parts.front().name()) && std::ssize(parts) < kTrainingBatches) {
    description.assumptions.push_back(absl::StrCat("only ", parts.size(), " of CIFAR-10's ",
                                                   kTrainingBatches, " batches are read"));
  }
  return std::make_unique<CifarSource>(std::move(description), std::move(parts), *variant);
}

}  // namespace podring
