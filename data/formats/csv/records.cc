#include "data/formats/csv/records.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <span>
#include <utility>

#include "data/formats/arrow/load.h"
#include "data/formats/csv/lines.h"

namespace podring::csv {

absl::StatusOr<Records> Records::Open(const storage::Entry& file, char separator, int width,
                                      int64_t read_bytes) {
  ABSL_ASSIGN_OR_RETURN(const ArrowModule* module, LoadArrowModule());
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  return Records(*module, std::move(stream), separator, width, read_bytes);
}

Records::Records(const ArrowModule& module, storage::ByteStream stream, char separator, int width,
                 int64_t read_bytes)
    : module_(&module),
      stream_(std::move(stream)),
      separator_(separator),
      width_(width),
      read_bytes_(read_bytes) {}

absl::StatusOr<bool> Records::Next() {
  if (next_ == block_.count) {
    ABSL_ASSIGN_OR_RETURN(const bool more, NextBlock());
    if (!more) return false;
  }
  line_ = next_line_++;
  if (next_other_ < block_.others.size() && block_.others[next_other_].first == next_) {
    SplitOther(block_.others[next_other_++].second);
  } else {
    const auto first = block_.cells.begin() + (next_ - static_cast<int64_t>(next_other_)) * width_;
    cells_.assign(first, first + width_);
    for (std::string_view& cell : cells_) {
      if (has_quotes_) next_line_ += std::ranges::count(cell, '\n');
      // To Arrow, a quote after a space is no quote.
      const bool padded = cell.starts_with(' ');
      cell = Trim(cell);
      if (padded && cell.size() > 1 && cell.starts_with('"') && cell.ends_with('"'))
        cell = Trim(cell.substr(1, cell.size() - 2));
    }
  }
  ++next_;
  return true;
}

void Records::SplitOther(std::string_view text) {
  next_line_ += std::ranges::count(text, '\n');
  Split(text, separator_, kMaxColumns, cells_);
  unescaped_.clear();
  for (std::string_view& cell : cells_) {
    if (absl::StrContains(cell, "\"\""))
      cell = unescaped_.emplace_back(absl::StrReplaceAll(cell, {{"\"\"", "\""}}));
  }
}

absl::StatusOr<bool> Records::NextBlock() {
  next_ = 0;
  next_other_ = 0;
  block_ = {};
  const auto refuse = [&](std::string_view complaint) {
    return storage::BadFile(stream_.file().uri, absl::StrCat("line ", next_line_, complaint));
  };
  while (true) {
    if (!text_.empty()) {
      absl::StatusOr<CsvRecords> block = module_->split_csv(text_, separator_, width_);
      if (!block.ok())
        return refuse(absl::StrCat(" begins text that is no CSV: ", block.status().message()));
      block_ = *std::move(block);
      has_quotes_ = absl::StrContains(std::string_view(text_).substr(0, block_.bytes), '"');
      text_.erase(0, block_.bytes);
      if (block_.count > 0) return true;
    }
    if (exhausted_ && text_.empty()) return false;
    if (exhausted_)
      return refuse(" has a quote that is never closed; close it, or double it if it is text");
    if (std::ssize(text_) > kMaxLineBytes) {
      return refuse(absl::StrCat(" is longer than the limit of ", kMaxLineBytes >> 20,
                                 " MiB; check it for a quote that is never closed"));
    }
    ABSL_RETURN_IF_ERROR(ReadMore());
  }
}

absl::Status Records::ReadMore() {
  const auto append = [&](size_t wanted) -> absl::Status {
    const size_t kept = text_.size();
    text_.resize(kept + wanted);
    ABSL_ASSIGN_OR_RETURN(const size_t count,
                          stream_.Read({reinterpret_cast<uint8_t*>(&text_[kept]), wanted}));
    text_.resize(kept + count);
    exhausted_ = count < wanted;
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(append(std::max<size_t>(read_bytes_, text_.size())));
  if (!exhausted_ && text_.ends_with('\r')) {
    ABSL_RETURN_IF_ERROR(append(1));
  }
  if (!std::exchange(begun_, true) && text_.starts_with(kByteOrderMark))
    text_.erase(0, kByteOrderMark.size());
  if (exhausted_) text_ += '\n';
  return absl::OkStatus();
}

}  // namespace podring::csv
