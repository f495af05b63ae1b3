#include "data/discovery/prepared_layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/text/quoted.h"
#include "data/discovery/manifest.h"
#include "data/formats/csv/csv.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/packed/packed.h"
#include "data/formats/parquet/parquet.h"
#include "data/formats/tfrecord/tfrecord.h"

namespace podring {
namespace {

constexpr std::array<OutputFormat, 5> kFormats = {{
    {.name = "csv",
     .folder = "csv",
     .part_prefix = "part-",
     .label_column = "first",
     .new_writer = NewCsvWriter,
     .new_table_writer = NewCsvTableWriter},
    {.name = "tfrecord",
     .folder = "tfr",
     .part_prefix = "part-r-",
     .new_writer = NewTfRecordWriter},
    {.name = "packed",
     .folder = "packed",
     .part_prefix = "part-",
     .extension = ".podring",
     .new_writer = NewPackedWriter},
    {.name = "parquet",
     .folder = "parquet",
     .part_prefix = "part-",
     .extension = ".parquet",
     .new_writer = NewParquetWriter,
     .new_table_writer = NewParquetTableWriter},
    {.name = "npz",
     .folder = "npz",
     .part_prefix = "part-",
     .extension = ".npz",
     .new_writer = NewNpzWriter},
}};

}  // namespace

std::string OutputFormat::SplitFolder(std::string_view root, int split) const {
  return storage::Join(root, absl::StrCat(folder, "/", kSplitFolders.at(split)));
}

std::string OutputFormat::Part(std::string_view root, int split, int64_t partition) const {
  return storage::Join(SplitFolder(root, split),
                       absl::StrCat(part_prefix, absl::Dec(partition, absl::kZeroPad5), extension));
}

std::vector<std::string_view> OutputFormatNames() {
  std::vector<std::string_view> names(kFormats.size());
  std::ranges::transform(kFormats, names.begin(), &OutputFormat::name);
  return names;
}

bool IsFormatFolder(std::string_view name) {
  return std::ranges::count(kFormats, name, &OutputFormat::folder) > 0;
}

absl::StatusOr<std::vector<OutputFormat>> FormatsOf(const proto::Destination& destination) {
  std::vector<OutputFormat> formats;
  for (const std::string& given : destination.formats()) {
    const std::string name = absl::AsciiStrToLower(given);
    const auto* format = std::ranges::find_if(kFormats, [&](const OutputFormat& known) {
      return name == known.name || name == known.folder;
    });
    if (format == kFormats.end()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no --format ", Quoted(given),
                                                     "; choose from ",
                                                     absl::StrJoin(OutputFormatNames(), ", ")));
    }
    if (std::ranges::count(formats, format->name, &OutputFormat::name) == 0) {
      formats.push_back(*format);
    }
  }
  return formats;
}

std::string StagingRoot(const proto::Destination& destination) {
  return storage::Join(destination.uri(),
                       absl::StrCat(kStagingPrefix, "-podring-", destination.run_id()));
}

}  // namespace podring
