#include "driver/live/folders.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <ranges>
#include <system_error>

#include "common/os/spool.h"
#include "driver/clusters/job_files.h"
#include "proto/session.pb.h"
#include "storage/storage.h"

namespace podring::live {
namespace {

namespace fs = std::filesystem;

static_assert(ExecutorPool::kUploads == proto::session::UPLOAD_SLOTS);

// The executors are another user.
constexpr fs::perms kPassable =
    fs::perms::owner_all | fs::perms::group_exec | fs::perms::others_exec;
constexpr fs::perms kReadable = fs::perms::group_read | fs::perms::others_read;

void Remove(const fs::path& folder) {
  std::error_code ignored;
  if (!folder.empty()) fs::remove_all(folder, ignored);
}

// Empty if it cannot be made. Only those who are told its name can find it.
fs::path MakeFolderIn(const fs::path& parent, std::string_view prefix, fs::perms permissions) {
  std::string path = parent / absl::StrCat(prefix, "XXXXXX");
  if (mkdtemp(path.data()) == nullptr) return {};
  std::error_code ignored;  // A volume may have no permissions.
  fs::permissions(path, permissions, ignored);
  return path;
}

}  // namespace

Folders::~Folders() {
  for (const fs::path& folder : std::views::values(shared_)) Remove(folder);
  Remove(own_);
}

// It is not synced, since it need not outlast the session.
absl::StatusOr<std::string> Folders::Hand(const absl::Cord& contents) {
  std::string path = own_ / absl::StrCat("state-", serial_++, ".safetensors");
  std::ofstream file(path, std::ios::binary);
  ABSL_RETURN_IF_ERROR(ForEachPiece(contents, [&](std::string_view piece) {
    file << piece;
    return absl::OkStatus();
  }));
  file.close();
  if (!file.fail()) return path;
  const std::string cause = std::generic_category().message(errno);
  Remove(path);
  return absl::ResourceExhaustedError(absl::StrCat("cannot write the model's state in ",
                                                   own_.string(), ": ", cause,
                                                   "; set TMPDIR to a folder with more room"));
}

fs::path Folders::Shared(const Launcher& launcher) {
  const std::string& parent = launcher.options().deployment.upload_path;
  return launcher.ExecutorsSee(parent) && !storage::IsRemote(parent) ? Within(parent) : fs::path();
}

absl::StatusOr<std::string> Folders::Upload(Session& session, int slot, const std::string& folder) {
  if (slot < 0 || slot >= ExecutorPool::kUploads)
    return absl::InternalError("there is no such slot");
  Remove(std::exchange(copies_[slot], {}));
  const Launcher& launcher = session.launcher();
  if (const fs::path shared = Shared(launcher); !shared.empty()) return Copy(folder, slot, shared);
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> files, storage::List(folder));
  int64_t bytes = 0;
  for (const storage::Entry& file : files) bytes += file.size;
  if (bytes < kMaxJobFilesBytes) return session.Upload(slot, folder);
  // Last, because a folder here need not be the volume that has its path in the pods.
  for (const std::string& mount : launcher.mounts()) {
    if (const fs::path shared = Within(mount); !shared.empty()) return Copy(folder, slot, shared);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the data has %d MiB, and less than %d MiB can be sent to executors; set "
      "spark.kubernetes.file.upload.path to a folder on their volume that is mounted here too, or "
      "give the data as a URI",
      bytes >> 20, kMaxJobFilesBytes >> 20));
}

fs::path Folders::Within(const fs::path& parent) {
  fs::path& folder = shared_[parent];
  if (folder.empty()) folder = MakeFolderIn(parent, "podring-upload-", kPassable);
  return folder;
}

absl::StatusOr<std::string> Folders::Copy(const std::string& folder, int slot,
                                          const fs::path& parent) {
  fs::path copy = copies_[slot] = MakeFolderIn(parent, "data-", kPassable | kReadable);
  std::error_code error(copy.empty() ? errno : 0, std::generic_category());
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> files, storage::List(folder));
  for (const storage::Entry& file : files) {
    if (!error) fs::copy_file(file.uri, copy / file.name(), error);
    if (!error) fs::permissions(copy / file.name(), kReadable, fs::perm_options::add, error);
  }
  if (!error) return copy;
  return absl::InvalidArgumentError(absl::StrCat("cannot copy the data to ", parent.string(), ": ",
                                                 error.message(), "; make room on that volume"));
}

}  // namespace podring::live
