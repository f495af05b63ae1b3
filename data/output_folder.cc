#include "data/output_folder.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "data/files.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

struct Entry {
  std::string_view name;
  std::string OutputFiles::* contents;
};

// The summary is last, so that whoever waits for it finds the rest.
constexpr std::array<Entry, 3> kEntries = {{
    {.name = "model.safetensors", .contents = &OutputFiles::model},
    {.name = "metrics.jsonl", .contents = &OutputFiles::metrics},
    {.name = "summary.json", .contents = &OutputFiles::summary},
}};

absl::Status Unwritable(const fs::path& path, const std::error_code& error) {
  return absl::InvalidArgumentError(absl::StrCat("cannot write to ", path.string(), ": ",
                                                 error.message(), "; choose another --output"));
}

absl::Status Occupied(const fs::path& path) {
  return absl::AlreadyExistsError(
      absl::StrCat(path.string(), " already exists; pass --overwrite or choose another --output"));
}

absl::StatusOr<fs::path> FolderPath(std::string_view uri) {
  if (uri.empty()) return absl::InvalidArgumentError("--output is missing; name a folder");
  return LocalPath(uri);
}

absl::Status CheckEntries(const fs::path& folder, bool overwrite) {
  for (const Entry& entry : kEntries) {
    const fs::path path = folder / entry.name;
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (fs::is_directory(status)) {
      return Unwritable(path, std::make_error_code(std::errc::is_a_directory));
    }
    if (fs::exists(status) && !overwrite) return Occupied(path);
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> MakeScratchFolder(const fs::path& parent) {
  std::string name = parent / ".podring-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return Unwritable(parent, {errno, std::generic_category()});
  return name;
}

// Only an attempt can tell: permission bits know nothing of read-only mounts, quotas or NFS.
absl::Status CheckWritable(const fs::path& folder) {
  std::error_code error;
  fs::path nearest = fs::absolute(folder, error);
  if (error) return Unwritable(folder, error);
  while (fs::symlink_status(nearest, error).type() == fs::file_type::not_found) {
    nearest = nearest.parent_path();
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path scratch, MakeScratchFolder(nearest));
  fs::remove(scratch, error);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOutputFolder(std::string_view uri, bool overwrite) {
  ABSL_ASSIGN_OR_RETURN(const fs::path folder, FolderPath(uri));
  std::error_code ignored;
  if (!overwrite && fs::is_directory(folder, ignored) && !fs::is_empty(folder, ignored)) {
    return Occupied(folder);
  }
  ABSL_RETURN_IF_ERROR(CheckEntries(folder, overwrite));
  return CheckWritable(folder);
}

absl::Status WriteOutputFolder(std::string_view uri, bool overwrite, const OutputFiles& files) {
  ABSL_ASSIGN_OR_RETURN(const fs::path folder, FolderPath(uri));
  ABSL_RETURN_IF_ERROR(CheckEntries(folder, overwrite));
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return Unwritable(folder, error);

  // Everything is written before anything is replaced, so a full disk spares the old output.
  ABSL_ASSIGN_OR_RETURN(const fs::path scratch, MakeScratchFolder(folder));
  const absl::Cleanup remove_scratch = [&] { fs::remove_all(scratch, error); };
  for (const Entry& entry : kEntries) {
    ABSL_RETURN_IF_ERROR(WriteFileAtomically(scratch / entry.name, files.*entry.contents));
  }
  for (const Entry& entry : kEntries) {
    fs::rename(scratch / entry.name, folder / entry.name, error);
    if (error) return Unwritable(folder / entry.name, error);
  }
  return absl::OkStatus();
}

}  // namespace podring
