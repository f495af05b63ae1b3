#include "data/formats/csv/csv.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "data/formats/csv/label.h"
#include "data/formats/csv/layout.h"
#include "data/formats/csv/lines.h"
#include "data/formats/csv/raw_rows.h"
#include "data/formats/csv/rows.h"
#include "data/formats/csv/text_table.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace csv {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;
// How much is read to see whether the first column is the label: at first, and then if in doubt.
constexpr int64_t kGlanceBytes = 512 << 10;
constexpr int64_t kSurveyBytes = 32 << 20;
constexpr int64_t kSurveyPieces = 16;

struct Piece {
  const storage::Entry* part = nullptr;
  Range bytes;
};

// By size alone, so that no part has to be opened. A gzipped part's later pieces are empty.
std::vector<Piece> Cut(std::span<const storage::Entry> parts) {
  std::vector<Piece> pieces;
  for (const storage::Entry& part : parts) {
    const int64_t count = CeilDiv(part.size, kPieceBytes);
    for (int64_t i = 0; i < count; ++i) {
      pieces.push_back({.part = &part, .bytes = Range{.end = part.size}.Part(i, count)});
    }
  }
  return pieces;
}

// The lines of a piece that are meant to be samples.
class Rows {
 public:
  static absl::StatusOr<Rows> Open(const Piece& piece, const Layout& layout, int64_t read_bytes) {
    ABSL_ASSIGN_OR_RETURN(Lines lines, Lines::Open(*piece.part, piece.bytes, read_bytes));
    return Rows(piece, layout, std::move(lines));
  }

  // Empty after the last.
  absl::StatusOr<std::string_view> Next() {
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view line, lines_.Next());
      if (line.empty()) return line;
      const Opening kind = Classify(line);
      if (kind == Opening::kOtherHeader) return Bad(OtherHeader());
      if (kind == Opening::kHeader) under_header_ = true;
      if (kind != Opening::kSample) continue;
      opening_ = false;
      lines_.CountValues(layout_.columns);
      return line;
    }
  }

  int64_t offset() const { return lines_.offset(); }

  absl::Status Bad(std::string_view complaint) const {
    return BadLine(part_, lines_.offset(), complaint);
  }

 private:
  Rows(const Piece& piece, const Layout& layout, Lines lines)
      : part_(*piece.part),
        layout_(layout),
        lines_(std::move(lines)),
        opening_(piece.bytes.begin == 0) {}

  Opening Classify(std::string_view line) const {
    // Anywhere, as parts may have been joined into one file.
    if (layout_.header_is_unlike_samples && line == layout_.header) return Opening::kHeader;
    if (opening_) return ClassifyOpening(line, layout_, under_header_);
    return IsComment(line) ? Opening::kSkipped : Opening::kSample;
  }

  std::string OtherHeader() const {
    constexpr std::string_view kFix = "; give every part the same columns and header";
    if (layout_.header.empty()) {
      return absl::StrCat(" is a header, but ", layout_.uri, " has none", kFix);
    }
    return absl::StrCat(" is a header that differs from that of ", layout_.uri, kFix);
  }

  const storage::Entry& part_;
  const Layout& layout_;
  Lines lines_;
  bool opening_;  // Until the first sample of a part.
  bool under_header_ = false;
};

absl::Status Gather(const Piece& piece, const Layout& layout, int64_t bytes,
                    LabelEvidence& evidence) {
  ABSL_ASSIGN_OR_RETURN(Rows rows, Rows::Open(piece, layout, std::min(bytes, kRunBytes)));
  Fields fields;
  while (bytes > 0) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view line, rows.Next());
    if (line.empty()) break;
    bytes -= std::ssize(line);
    Split(line, layout.dialect.separator, layout.columns, fields);
    if (std::ssize(fields) != layout.columns) continue;
    evidence.Add(std::span(fields).subspan(layout.index_columns), layout.dialect.decimals);
  }
  return absl::OkStatus();
}

absl::Status CheckLabelIsFirst(std::span<const Piece> pieces, const Layout& layout,
                               const ReadOptions& options) {
  LabelEvidence glance;
  ABSL_RETURN_IF_ERROR(Gather(pieces[0], layout, kGlanceBytes, glance));
  if (glance.rows() > 1 && !glance.Doubt(/*may_be_one_class=*/false)) return absl::OkStatus();

  // The rows may be sorted by label, so look all over the dataset.
  LabelEvidence survey;
  const int64_t count = std::min<int64_t>(std::ssize(pieces), kSurveyPieces);
  for (int64_t i = 0; i < count; ++i) {
    const Piece& piece = pieces[i * pieces.size() / count];
    ABSL_RETURN_IF_ERROR(Gather(piece, layout, kSurveyBytes / count, survey));
  }
  const std::optional<std::string> doubt =
      survey.Doubt(options.labelled && options.split != WantedSplit::kTraining);
  if (!doubt) return absl::OkStatus();
  return storage::BadFile(
      layout.uri, absl::StrCat("no header names the label, and the first column ", *doubt,
                               ", which is unlike a label; pass --label-column with first, last "
                               "or a position from 1",
                               options.labelled ? "" : ", or none if there is no label"));
}

// Without names to go by, the label is the first column, if the rows agree.
absl::Status GuessLabel(std::span<const storage::Entry> parts, const ReadOptions& options,
                        Layout& layout) {
  const int columns = layout.columns - layout.index_columns;
  if (layout.named || options.all_features || !options.label_column.empty() ||
      (!options.labelled && (columns == options.features || columns == 1))) {
    return absl::OkStatus();
  }
  layout.described[layout.index_columns].role = Column::Role::kLabel;
  layout.assumptions.emplace_back("the label is the first column");
  return CheckLabelIsFirst(Cut(parts), layout, options);
}

class CsvSource : public Source {
 public:
  CsvSource(Description description, std::vector<storage::Entry> parts, Layout layout)
      : Source(std::move(description)),
        parts_(std::move(parts)),
        pieces_(Cut(parts_)),
        layout_(std::move(layout)) {}

  int64_t pieces() const override { return std::ssize(pieces_); }

  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    ABSL_ASSIGN_OR_RETURN(Rows rows, Rows::Open(pieces_[piece], layout_, kPieceBytes));
    RowDecoder decoder(layout_, description().columns, selection);
    Batch run = {.fields = std::vector<Values>(selection.size())};
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view line, rows.Next());
      if (line.empty()) return Flush(run, sink);
      if (const auto complaint = decoder.Decode(line, run)) return rows.Bad(*complaint);
      if (IsFull(run)) {
        ABSL_RETURN_IF_ERROR(Flush(run, sink));
      }
    }
  }

  absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const override {
    ABSL_ASSIGN_OR_RETURN(Rows rows, Rows::Open(pieces_[piece], layout_, kPieceBytes));
    const auto blame = [&](int64_t offset, std::string_view complaint) {
      return BadLine(*pieces_[piece].part, offset, complaint);
    };
    RawRows raw(columns, blame, sink);
    Fields fields;
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view line, rows.Next());
      if (line.empty()) return raw.Flush();
      Split(line, layout_.dialect.separator, layout_.columns, fields);
      if (const auto complaint = CheckWidth(fields, layout_)) return rows.Bad(*complaint);
      ABSL_RETURN_IF_ERROR(raw.Add(fields, rows.offset()));
    }
  }

  std::string_view FileOf(int64_t piece) const override { return pieces_[piece].part->uri; }

 private:
  std::vector<storage::Entry> parts_;
  std::vector<Piece> pieces_;
  Layout layout_;
};

}  // namespace
}  // namespace csv

absl::StatusOr<std::unique_ptr<Source>> OpenCsv(std::vector<storage::Entry> parts,
                                                const ReadOptions& options) {
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].size == 0) continue;
    if (options.as_table) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<csv::TableLayout> table,
                            csv::ReadTableLayout(parts[i], options));
      if (table && !table->plain) return csv::OpenTextTable(std::move(parts), *table);
    }
    ABSL_ASSIGN_OR_RETURN(std::optional<csv::Layout> layout, csv::ReadLayout(parts[i], options));
    if (!layout) continue;
    ABSL_RETURN_IF_ERROR(csv::GuessLabel(std::span(parts).subspan(i), options, *layout));
    Description description{.format = "CSV",
                            .uri = UriOfParts(parts),
                            .columns = std::move(layout->described),
                            .assumptions = layout->assumptions};
    return std::make_unique<csv::CsvSource>(std::move(description), std::move(parts),
                                            *std::move(layout));
  }
  return NoSamples(parts);
}

}  // namespace podring
