#include "data/formats/images/listed.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <utf8_validity.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "data/formats/columns.h"
#include "data/formats/csv/csv.h"
#include "data/formats/images/files.h"
#include "data/formats/label_names.h"
#include "storage/uri.h"

namespace podring {
namespace {

using storage::Entry;

// Lists each folder once, which on a server costs far less than asking for each file.
class FileFinder {
 public:
  // Null if there is none. The path may lack its extension.
  absl::StatusOr<const Entry*> Find(const std::string& root, std::string_view path) {
    if (path.empty()) return nullptr;
    const bool absolute = path.starts_with('/') || absl::StrContains(path, "://");
    const std::string uri = absolute
                                ? std::string(path)
                                : storage::Join(root, absl::StrReplaceAll(path, {{"\\", "/"}}));
    const auto [folder, is_new] = folders_.try_emplace(storage::Parent(uri));
    if (is_new) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::ListIfAny(folder->first));
      for (const Entry& entry : listing) {
        if (entry.folder) continue;
        const std::string name = entry.name();
        folder->second.insert_or_assign(name, entry);
        if (IsImageName(name)) folder->second.emplace(name.substr(0, name.rfind('.')), entry);
      }
    }
    const auto file = folder->second.find(storage::Name(uri));
    return file == folder->second.end() ? nullptr : &file->second;
  }

 private:
  std::unordered_map<std::string, std::unordered_map<std::string, Entry>> folders_;
};

std::string CellText(const RawColumn& column, int64_t row) {
  if (column.has_lists() || column.missing[row] != 0) return "";
  return std::string(absl::StripAsciiWhitespace(TextOfValue(column, row)));
}

// A column that cannot be read so is left empty.
absl::StatusOr<RawBatch> ReadRows(const Source& table, bool only_first) {
  const std::vector<Column>& columns = table.description().columns;
  std::vector<int> readable(columns.size());
  std::iota(readable.begin(), readable.end(), 0);
  std::erase_if(readable, [&](int column) { return columns[column].kind == Column::Kind::kOther; });
  RawBatch rows;
  const auto take = [&](const RawBatch& batch) {
    for (size_t i = 0; i < rows.columns.size(); ++i) {
      if (rows.columns[i].type != batch.columns[i].type)
        return batch.blame(0, " begins rows of other types; give every part the same columns");
    }
    rows.AddRows(batch, {.end = only_first ? std::min<int64_t>(batch.size, 1) : batch.size});
    return only_first && rows.size > 0 ? absl::CancelledError() : absl::OkStatus();
  };
  for (int64_t piece = 0; piece < table.pieces() && (!only_first || rows.size <= 0); ++piece) {
    absl::Status scanned = table.ScanRaw(piece, readable, take);
    if (!scanned.ok() && !absl::IsCancelled(scanned)) return scanned;
  }
  RawBatch all = {.size = rows.size, .columns = std::vector<RawColumn>(columns.size())};
  for (size_t i = 0; i < rows.columns.size(); ++i)
    all.columns[readable[i]] = std::move(rows.columns[i]);
  return all;
}

// NaN stands for what is no number, so that only a job that reads it is refused.
std::vector<double> NumbersOf(const RawColumn& raw, int64_t rows, int64_t size) {
  std::vector<double> numbers(rows * size, NAN);
  for (int64_t row = 0; row < rows; ++row) {
    const Range values = raw.ValuesOf(row);
    for (int64_t i = values.begin; i < values.end && values.size() == size; ++i) {
      if (raw.missing[i] != 0) continue;
      double number = NAN;
      if (raw.type != RawColumn::Type::kText) number = raw.number(i);
      if (raw.type != RawColumn::Type::kText || absl::SimpleAtod(raw.text(i), &number))
        numbers[row * size + i - values.begin] = number;
    }
  }
  return numbers;
}

class ListedImages {
 public:
  ListedImages(const Source& table, const ReadOptions& options)
      : table_(table),
        options_(options),
        description_{.uri = table.description().uri, .columns = table.description().columns} {}

  absl::StatusOr<std::unique_ptr<Source>> Open() && {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> paths, FindPathColumns());
    if (paths.empty()) return nullptr;
    ABSL_ASSIGN_OR_RETURN(samples_.table, ReadRows(table_, /*only_first=*/false));
    std::vector<Column>& columns = description_.columns;
    const bool has_masks = paths.size() > 1;
    for (size_t i = 0; i < (has_masks ? 2 : 1); ++i) {
      std::vector<ImageFile>& files = i == 0 ? samples_.images.files : samples_.masks;
      ABSL_ASSIGN_OR_RETURN(files, FindFiles(paths[i]));
      columns[paths[i]] = {.name = columns[paths[i]].name,
                           .role = i == 0 ? Column::Role::kSamples : Column::Role::kLabel,
                           .mask = i > 0,
                           .kind = Column::Kind::kText};
    }
    const std::optional<int> label = has_masks ? std::nullopt : FindLabel(paths[0]);
    samples_.numbers.resize(columns.size());
    for (int i = 0; i < std::ssize(columns); ++i) {
      Column& column = columns[i];
      if (i == paths[0] || column.mask) continue;
      if (i == label && column.kind == Column::Kind::kText &&
          !samples_.table.columns[i].has_lists()) {
        ABSL_RETURN_IF_ERROR(NumberClasses(i));
      } else if (column.kind == Column::Kind::kNumber) {
        column.fault.clear();
        samples_.numbers[i] =
            NumbersOf(samples_.table.columns[i], samples_.table.size, column.size());
      } else if (column.fault.empty()) {
        column.fault = "holds no numbers";
      }
    }
    return OpenImageFiles(std::move(description_), std::move(samples_), /*training=*/nullptr);
  }

 private:
  absl::Status Fault(std::string_view complaint) const {
    return storage::BadFile(description_.uri, complaint);
  }

  // Whether the names of files only say where the table's own pixels came from.
  bool HoldsSamples() const {
    constexpr int64_t kFewestPixels = 256;
    int64_t values = 0;
    for (const Column& column : description_.columns) {
      if (column.encoded || (column.size() > 1 && IsFeaturesName(column.name))) return true;
      values += column.size();
    }
    return values >= kFewestPixels;
  }

  // The images' comes first.
  absl::StatusOr<std::vector<int>> FindPathColumns() {
    const ColumnFinder finder(description_);
    const std::vector<int> all = finder.All();
    const bool by_ids = !options_.image_folder.empty();
    const auto is_text = [&](int column) { return finder[column].kind == Column::Kind::kText; };
    if (HoldsSamples() || (options_.image_table != ImageTable::kYes && all.size() > 2) ||
        (!by_ids && std::ranges::none_of(all, is_text))) {
      return std::vector<int>();
    }
    ABSL_ASSIGN_OR_RETURN(const RawBatch first, ReadRows(table_, /*only_first=*/true));
    if (first.size == 0) return std::vector<int>();
    std::vector<int> paths;
    for (const int column : all) {
      if (is_text(column) && IsImageName(CellText(first.columns[column], 0)))
        paths.push_back(column);
    }
    std::ranges::stable_partition(paths,
                                  [&](int column) { return !IsMaskName(finder[column].name); });
    if (paths.size() > 1 && !IsMaskName(finder[paths.back()].name)) paths.resize(1);
    if (paths.size() > 2) paths = {paths.front(), paths.back()};
    if (!paths.empty() || !by_ids) return paths;
    for (const int column : all) {
      if (finder[column].kind == Column::Kind::kOther || IsLabelName(finder[column].name)) continue;
      ABSL_ASSIGN_OR_RETURN(const Entry* file,
                            files_.Find(options_.image_folder, CellText(first.columns[column], 0)));
      if (file != nullptr) return std::vector{column};
    }
    return Fault(absl::StrCat("has no column that names a file in --image-folder ",
                              options_.image_folder, "; correct the one or the other"));
  }

  static bool IsMaskName(std::string_view name) {
    const std::string lower = absl::AsciiStrToLower(name);
    return absl::StrContains(lower, "mask") || absl::StrContains(lower, "label") ||
           absl::StrContains(lower, "annot") || absl::StrContains(lower, "segment");
  }

  static bool IsLabelName(std::string_view name) { return !FindLabelNames({&name, 1}).empty(); }

  // The folder that has the first file. Beside train.csv, train/ outranks test/, whose files may
  // have the same names.
  absl::StatusOr<std::string> FindRoot(std::string_view path, bool of_masks) {
    const std::string beside = storage::Parent(table_.FileOf(0));
    const std::string& given = options_.image_folder.empty() ? beside : options_.image_folder;
    ABSL_ASSIGN_OR_RETURN(const Entry* file, files_.Find(given, path));
    if (file != nullptr) return given;
    ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::ListIfAny(given));
    const std::string table = storage::Name(description_.uri);
    const std::string word = table.substr(0, table.find_first_of("._-"));
    std::vector<std::string> roots;
    std::vector<std::string> named;
    for (const Entry& folder : listing) {
      if (!folder.folder || IsMaskName(folder.name()) != of_masks) continue;
      ABSL_ASSIGN_OR_RETURN(file, files_.Find(folder.uri, path));
      if (file == nullptr) continue;
      roots.push_back(folder.uri);
      if (absl::StrContainsIgnoreCase(folder.name(), word)) named.push_back(folder.uri);
    }
    if (named.size() == 1) return named.front();
    if (roots.size() < 2) return roots.empty() ? given : roots.front();
    return Fault(absl::StrCat("names ", Quoted(path), ", which is in both ", roots[0], " and ",
                              roots[1], "; choose one with --image-folder"));
  }

  absl::StatusOr<std::vector<ImageFile>> FindFiles(int column) {
    const RawColumn& paths = samples_.table.columns[column];
    ABSL_ASSIGN_OR_RETURN(const std::string root,
                          FindRoot(CellText(paths, 0), !samples_.images.files.empty()));
    std::vector<ImageFile> files;
    for (int64_t row = 0; row < samples_.table.size; ++row) {
      std::string path = CellText(paths, row);
      ABSL_ASSIGN_OR_RETURN(const Entry* file, files_.Find(root, path));
      if (file == nullptr) {
        return Fault(absl::StrCat("row ", row + 1, " names ", Quoted(path),
                                  ", which is no file in ", root,
                                  row == 0 ? "; say where the images are with --image-folder"
                                           : "; add it, or remove the row"));
      }
      files.push_back({.entry = *file, .name = std::move(path)});
    }
    return files;
  }

  // Only text needs it found here. A lone other column is the label, whatever its name.
  std::optional<int> FindLabel(int paths) {
    const ColumnFinder finder(description_);
    std::vector<int> others = finder.All();
    std::erase(others, paths);
    const std::string& chosen =
        options_.label_column.empty() ? options_.remembered_label : options_.label_column;
    if (!chosen.empty()) {
      const absl::StatusOr<int> column = finder.Find(chosen, "--label-column");
      if (column.ok()) return *column;
    }
    if (others.size() == 1 && chosen.empty() && !IsNamed(finder[others[0]].name, {"id", "index"}))
      description_.columns[others.front()].role = Column::Role::kLabel;
    if (others.size() > 1)
      std::erase_if(others, [&](int column) { return !IsLabelName(finder[column].name); });
    const auto is_label = [&](int column) { return IsNamed(finder[column].name, {"label"}); };
    if (const auto label = std::ranges::find_if(others, is_label); label != others.end())
      return *label;
    return others.size() == 1 ? std::optional(others.front()) : std::nullopt;
  }

  absl::Status NumberClasses(int column) {
    const RawColumn& raw = samples_.table.columns[column];
    std::map<std::string, int> labels;
    for (int64_t row = 0; row < raw.size(); ++row) labels.emplace(CellText(raw, row), 0);
    labels.erase("");
    for (auto& [name, label] : labels) {
      if (!utf8_range::IsStructurallyValid(name))
        return Fault("has a label that is not UTF-8; save it as UTF-8");
      label = static_cast<int>(description_.class_names.size());
      description_.class_names.push_back(name);
    }
    if (!labels.empty()) description_.classes = labels.size();
    description_.columns[column].fault.clear();
    for (int64_t row = 0; row < raw.size(); ++row) {
      const auto label = labels.find(CellText(raw, row));
      samples_.numbers[column].push_back(label == labels.end() ? double{NAN} : label->second);
    }
    return absl::OkStatus();
  }

  const Source& table_;
  const ReadOptions& options_;
  Description description_;
  ImageSamples samples_;
  FileFinder files_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenListedImages(const Source& table,
                                                         const ReadOptions& options) {
  if (options.image_table == ImageTable::kNo) return nullptr;
  return ListedImages(table, options).Open();
}

}  // namespace podring
