#include "data/discovery/open_files.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "data/formats/csv/csv.h"
#include "data/formats/csv/fields.h"
#include "data/formats/idx/idx.h"
#include "data/formats/images/files.h"
#include "data/formats/images/listed.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/packed/packed.h"
#include "data/formats/parquet/parquet.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "storage/byte_stream.h"

namespace podring {
namespace {

using namespace std::string_view_literals;

constexpr size_t kHeadBytes = 512;

struct Foreign {
  std::string_view magic;
  std::string_view complaint;
};

constexpr std::string_view kLoneImage =
    "is an image; give a folder with a folder of images for each class";
constexpr std::string_view kOtherCodec = "is compressed with something other than gzip; unpack it";
constexpr std::array<Foreign, 11> kForeign = {{
    {.magic = "\x89PNG", .complaint = kLoneImage},
    {.magic = "\xff\xd8\xff", .complaint = kLoneImage},
    {.magic = "BZh", .complaint = kOtherCodec},
    {.magic = "\xfd\x37zXZ", .complaint = kOtherCodec},
    {.magic = "\x28\xb5\x2f\xfd", .complaint = kOtherCodec},
    {.magic = "\x1f\x8b", .complaint = "is gzipped twice; unpack it once"},
    {.magic = "PK\3\4",
     .complaint = "is a zip archive or a workbook; unpack it, or save it as CSV"},
    {.magic = "\x89HDF", .complaint = "is HDF5; save its arrays with numpy.savez"},
    {.magic = "\x80",
     .complaint = "is a pickle, which only Python can read; save its arrays with numpy.savez"},
    {.magic = "ARROW1", .complaint = "is an Arrow file; save it as Parquet"},
    {.magic = "version https://git-lfs", .complaint = "is a Git LFS pointer; run `git lfs pull`"},
}};

absl::StatusOr<std::string> Head(const storage::Entry& file) {
  ABSL_ASSIGN_OR_RETURN(storage::ByteStream stream, storage::ByteStream::Open(file));
  std::array<uint8_t, kHeadBytes> head{};
  ABSL_ASSIGN_OR_RETURN(const size_t size, stream.Read(head));
  return std::string(head.begin(), head.begin() + size);
}

absl::StatusOr<Splits> Alone(absl::StatusOr<std::unique_ptr<Source>> source) {
  if (!source.ok()) return source.status();
  return Splits{.train = *std::move(source)};
}

absl::StatusOr<Splits> OpenParquetTable(std::vector<storage::Entry> files,
                                        const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> table, OpenParquet(std::move(files)));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> images, OpenListedImages(*table, options));
  return Splits{.train = images != nullptr ? std::move(images) : std::move(table)};
}

absl::StatusOr<Splits> OpenText(std::string_view head, std::vector<storage::Entry> files,
                                const ReadOptions& options) {
  // Reading text as a table takes Arrow, which is slow to load.
  const auto mentions = [&](std::string_view word) {
    return absl::StrContainsIgnoreCase(head, word);
  };
  if (!options.image_folder.empty() ||
      std::ranges::any_of(
          std::array{".jp", ".png", ".webp", ".bmp", ".gif", ".tif", ".ppm", ".pgm", ".pnm"},
          mentions)) {
    ReadOptions as_table = options;
    as_table.as_table = as_table.all_features = true;
    // A table to predict on may have only the one column, whose header has to be expected.
    std::string_view header = head.substr(0, head.find_first_of("\r\n"));
    absl::ConsumePrefix(&header, "\xef\xbb\xbf");
    if (const std::string name = absl::StrReplaceAll(header, {{"\"", ""}});
        !options.labelled && !IsImageName(name))
      as_table.known_names.push_back(name);
    if (const auto table = OpenCsv(files, as_table); table.ok()) {
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> images, OpenListedImages(**table, options));
      if (images != nullptr) return Splits{.train = std::move(images)};
    }
  }
  return Alone(OpenCsv(std::move(files), options));
}

absl::StatusOr<Splits> OpenAs(std::string_view head, const storage::Entry& first,
                              std::vector<storage::Entry> files, const ReadOptions& options) {
  if (head.starts_with(kPackedMagic)) return Alone(OpenPacked(std::move(files)));
  if (head.starts_with("PAR1")) return OpenParquetTable(std::move(files), options);
  if (head.starts_with("PK\3\4") && absl::StrContains(head, ".npy")) {
    return OpenNpz(std::move(files), options);
  }
  if (head.starts_with("\x93NUMPY")) {
    return files.size() == 1 ? Alone(OpenNpy(first, options)) : OpenNpyFolder(files, options);
  }
  // The upper half of the first record's length.
  if (head.size() >= 8 && head.substr(4, 4) == "\0\0\0\0"sv) {
    return Alone(OpenTfRecord(std::move(files)));
  }
  if (head.starts_with("\0\0"sv) && files.size() == 1) return Alone(OpenIdx(first, options));

  for (const auto& [magic, complaint] : kForeign) {
    if (head.starts_with(magic)) return storage::BadFile(first.uri, complaint);
  }
  const bool utf16 = head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff");
  if (absl::StrContains(head, "ustar\0"sv) || absl::StrContains(head, "ustar  \0"sv)) {
    return storage::BadFile(first.uri, "is a tar archive; unpack it");
  }
  if (!csv::IsText(head) && !utf16) {
    return storage::BadFile(first.uri,
                            "is in no format that podring reads; use IDX, CSV in UTF-8, TFRecord, "
                            "NumPy, Parquet, or folders of images");
  }
  return OpenText(head, std::move(files), options);
}

}  // namespace

absl::StatusOr<Splits> OpenFiles(std::vector<storage::Entry> files, const ReadOptions& options) {
  for (const storage::Entry& file : files) {
    if (file.size == 0) continue;
    ABSL_ASSIGN_OR_RETURN(const std::string head, Head(file));
    if (head.empty()) continue;
    const storage::Entry first = file;
    return OpenAs(head, first, std::move(files), options);
  }
  return Splits{};
}

}  // namespace podring
