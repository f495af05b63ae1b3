#include "driver/cli/commands/mask_folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <unordered_map>
#include <utility>

#include "common/text/quoted.h"
#include "data/tables/stored_rows.h"
#include "storage/storage.h"

namespace podring {
namespace {

// A table may name a photo by any path, and its mask must still be within the folder.
std::string MaskName(std::string_view photo) {
  std::vector<std::string_view> parts = absl::StrSplit(photo, '/', absl::SkipEmpty());
  std::erase_if(parts, [](std::string_view part) { return part == "." || part == ".."; });
  if (!parts.empty()) parts.back() = parts.back().substr(0, parts.back().rfind('.'));
  return absl::StrJoin(parts, "/") + ".png";
}

}  // namespace

absl::StatusOr<MaskFolder> MaskFolder::Create(std::string uri, absl::Cord files,
                                              const OwnInputs& inputs) {
  MaskFolder folder(std::move(uri));
  std::unordered_map<std::string, std::string> photo_of_mask;
  for (StoredRowsReader rows(std::move(files)); !rows.done();) {
    ABSL_ASSIGN_OR_RETURN(const RawBatch row, rows.Take(1));
    const std::string_view photo = row.columns.at(0).text(0);
    const auto& [mask, first] = *photo_of_mask.emplace(MaskName(photo), photo).first;
    if (first != photo) {
      return storage::BadFile(
          inputs.data.uri(), absl::StrCat("the masks of ", Quoted(first), " and ", Quoted(photo),
                                          " would both be ", Quoted(mask), "; rename one of them"));
    }
    folder.masks_.push_back(storage::Join(folder.uri_, mask));
    proto::Shape& size = folder.sizes_.emplace_back();
    size.set_height(static_cast<int32_t>(row.columns.at(1).integers.at(0)));
    size.set_width(static_cast<int32_t>(row.columns.at(2).integers.at(0)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> old, storage::ListIfAny(folder.uri_));
  if (!old.empty()) {
    ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", folder.masks_, inputs));
  }
  return folder;
}

absl::Status MaskFolder::Append(std::string_view png, int64_t samples) {
  const int64_t sample = written_++;
  if (!masks_.empty()) return storage::WriteFile(masks_.at(sample), png);
  const auto digits = static_cast<int>(absl::StrCat(samples - 1).size());
  return storage::WriteFile(storage::Join(uri_, absl::StrFormat("%0*d.png", digits, sample)), png);
}

}  // namespace podring
