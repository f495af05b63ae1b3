#include "executor/working_folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

namespace podring {
namespace {

namespace fs = std::filesystem;

absl::Status CannotPlace(const fs::path& path, const std::error_code& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot write ", absl::Utf8SafeCEscape(path.string()), ": ", error.message(),
                   "; --files and --archives need a writable working folder with room for them"));
}

// `root` is canonical. The file itself may be a link, because it is replaced and not followed.
absl::Status CheckWithin(const fs::path& root, const std::string& name) {
  const fs::path path = name;
  if (path.is_relative() && path.has_filename() && path.filename() != "." &&
      !absl::StrContains(name, '\0') && std::ranges::find(path, fs::path("..")) == path.end()) {
    std::error_code error;
    const fs::path parent = fs::weakly_canonical((root / path).parent_path(), error);
    if (error) return CannotPlace(root / path, error);
    if (std::ranges::mismatch(root, parent).in1 == root.end()) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("'", absl::Utf8SafeCEscape(name),
                                                 "' is not a file within the working folder; ",
                                                 "give it another name in --files or --archives"));
}

// Not synced: an archive may hold thousands of files, and they need not outlast the process.
std::error_code Write(const fs::path& path, const proto::PlaceFiles::File& file) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) fs::remove(path, error);
  if (error) return error;
  std::ofstream stream(path, std::ios::binary);
  stream << file.contents();
  stream.close();
  if (stream.fail()) return {errno, std::generic_category()};
  if (file.executable()) {
    fs::permissions(path, fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                    fs::perm_options::add, error);
  }
  return error;
}

}  // namespace

absl::Status PlaceFiles(const proto::PlaceFiles& command, const fs::path& folder) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  if (error) return CannotPlace(folder, error);
  for (const auto& file : command.files()) ABSL_RETURN_IF_ERROR(CheckWithin(root, file.path()));
  if (!command.replaces().empty()) {
    ABSL_RETURN_IF_ERROR(CheckWithin(root, command.replaces()));
    fs::remove_all(root / command.replaces(), error);
    if (error) return CannotPlace(root / command.replaces(), error);
  }
  for (const auto& file : command.files()) {
    error = Write(root / file.path(), file);
    if (error) return CannotPlace(root / file.path(), error);
  }
  return absl::OkStatus();
}

}  // namespace podring
