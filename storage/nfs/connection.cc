#include "storage/nfs/connection.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <nfsc/libnfs.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <new>

namespace podring::storage {
namespace {

constexpr int kMountSilenceMilliseconds = 5'000;
constexpr int kSilenceMilliseconds = 60'000;
// A server shortens a read that is too long for it, but may hang up on such a write.
constexpr size_t kReadBytes = size_t{1} << 20;
constexpr size_t kWriteBytes = size_t{128} << 10;
constexpr uint32_t kListingBytes = uint32_t{64} << 10;
constexpr size_t kMaxGroups = 16;  // All that a request has room for.
constexpr int kMaxLinks = 40;

// What a server says while it restarts, or once it has forgotten this client.
constexpr std::array<std::string_view, 8> kPassingErrors = {
    "ERR_GRACE",       "ERR_EXPIRED",     "ERR_FHEXPIRED", "ERR_STALE",
    "ERR_BAD_STATEID", "ERR_OLD_STATEID", "ERR_BAD_SEQID", "ERR_RESOURCE"};

void Ignore(int /*result*/, void* /*data*/) {}

int Masked(mode_t mode) {
  static const mode_t mask = [] {
    const mode_t present = umask(S_IWGRP | S_IWOTH);
    umask(present);
    return present;
  }();
  return mode & ~mask;
}

void SetGroups(nfs_context* context) {
  std::vector<gid_t> groups(std::max(getgroups(0, nullptr), 0));
  if (getgroups(groups.size(), groups.data()) <= 0) return;
  nfs_set_auxiliary_gids(context, std::min(groups.size(), kMaxGroups), groups.data());
}

auto StoreIn(Attributes& attributes) {
  return [&attributes](int /*result*/, void* data) {
    const auto& info = *static_cast<const nfs_stat_64*>(data);
    attributes = {.mode = info.nfs_mode,
                  .inode = info.nfs_ino,
                  .size = static_cast<int64_t>(info.nfs_size),
                  .modified_seconds = static_cast<int64_t>(info.nfs_mtime),
                  .modified_nanoseconds = static_cast<int64_t>(info.nfs_mtime_nsec)};
  };
}

}  // namespace

struct NfsConnection::Call {
  absl::FunctionRef<void(int, void*)> take;
  bool done = false;
  int error = 0;
};

NfsConnection::NfsConnection(const NfsAddress& address)
    : host_(address.host), context_(nfs_init_context()) {
  if (context_ == nullptr) throw std::bad_alloc();
  nfs_set_version(context_, address.version);
  nfs_set_nfsport(context_, address.port);
  nfs_set_mountport(context_, address.mount_port);
  if (address.uid) nfs_set_uid(context_, *address.uid);
  if (address.gid) nfs_set_gid(context_, *address.gid);
  if (!address.uid && !address.gid) SetGroups(context_);
  // By default the name is the process id and the second. A server takes connections that share
  // one for a single client that has rebooted, and closes its files.
  nfs4_set_client_name(context_, absl::StrCat("podring-", UniqueWord()).c_str());
  nfs_set_autoreconnect(context_, 0);
  nfs_set_timeout(context_, -1);
  nfs_set_dircache(context_, 0);
  nfs_set_readdir_max_buffer_size(context_, kListingBytes, kListingBytes);
}

NfsConnection::~NfsConnection() { nfs_destroy_context(context_); }

template <typename Function, typename... Arguments>
int NfsConnection::Await(absl::FunctionRef<void(int, void*)> take, Function function,
                         Arguments... arguments) {
  if (broken_) return ECONNABORTED;
  const nfs_cb on_reply = [](int result, nfs_context* context, void* data, void* connection) {
    auto& self = *static_cast<NfsConnection*>(connection);
    Call* const call = std::exchange(self.call_, nullptr);
    if (call == nullptr) return;
    call->done = true;
    if (result >= 0) return call->take(result, data);
    call->error = -result;
    // EFAULT stands for a failure of the RPC itself, of which the context has no account.
    self.cause_ = result == -EFAULT && data != nullptr ? static_cast<const char*>(data)
                                                       : nfs_get_error(context);
  };
  Call call{.take = take};
  call_ = &call;
  const bool started = function(context_, arguments..., on_reply, this) == 0;
  if (started) Serve(call);
  call_ = nullptr;
  if (!started && !call.done) return Break(nfs_get_error(context_));
  return broken_ ? ECONNABORTED : Judge(call.error);
}

void NfsConnection::Serve(const Call& call) {
  while (!call.done && !broken_) {
    pollfd socket{.fd = nfs_get_fd(context_),
                  .events = static_cast<int16_t>(nfs_which_events(context_))};
    const int limit = mounted_ ? kSilenceMilliseconds : kMountSilenceMilliseconds;
    if (TEMP_FAILURE_RETRY(poll(&socket, 1, limit)) <= 0) {
      Break("no answer");
    } else if (nfs_service(context_, socket.revents) < 0) {
      Break(mounted_ ? "the connection was lost" : "no connection");
    }
  }
}

int NfsConnection::Break(std::string_view cause) {
  broken_ = true;
  cause_ = cause;
  return ECONNABORTED;
}

// libnfs gives ERANGE for every error that it has no errno for, and names the error in its text.
int NfsConnection::Judge(int error) {
  const auto named = [&](std::string_view name) { return absl::StrContains(cause_, name); };
  if (error == EFAULT && named("not accepted")) return EACCES;
  if (error == ERANGE && named("ERR_DQUOT")) return EDQUOT;
  if (error == ERANGE && named("ERR_WRONGSEC")) return EACCES;
  broken_ = error == EFAULT || error == EINTR || error == EAGAIN || error == ESTALE ||
            (error == ERANGE && std::ranges::any_of(kPassingErrors, named));
  return error;
}

int NfsConnection::Mount(const std::string& root) {
  root_ = root;
  const int error =
      Await(Ignore, nfs_mount_async, host_.c_str(), root.empty() ? "/" : root.c_str());
  mounted_ = error == 0;
  return error;
}

int NfsConnection::Resolve(std::string& path, Attributes& attributes) {
  std::deque<std::string> ahead = absl::StrSplit(path, '/', absl::SkipEmpty());
  if (ahead.empty()) ahead.emplace_back(".");
  std::string walked;
  for (int links = 0; !ahead.empty();) {
    const std::string name = std::move(ahead.front());
    ahead.pop_front();
    if (name == ".." && walked.empty()) return EXDEV;
    std::string next = name == "."    ? walked
                       : name == ".." ? walked.substr(0, walked.rfind('/'))
                                      : absl::StrCat(walked, "/", name);
    if (const int error = LinkStat(next.empty() ? "/" : next, attributes); error != 0) return error;
    if (!S_ISLNK(attributes.mode)) {
      if (!S_ISDIR(attributes.mode) && !ahead.empty()) return ENOTDIR;
      walked = std::move(next);
      continue;
    }
    if (++links > kMaxLinks) return ELOOP;
    std::string target;
    const auto store = [&](int /*result*/, void* data) { target = static_cast<char*>(data); };
    if (const int error = Await(store, nfs_readlink_async, next.c_str()); error != 0) return error;
    if (target.starts_with('/')) return EXDEV;
    const std::vector<std::string> names = absl::StrSplit(target, '/', absl::SkipEmpty());
    ahead.insert(ahead.begin(), names.begin(), names.end());
  }
  path = walked.empty() ? "/" : walked;
  return 0;
}

int NfsConnection::Stat(const std::string& path, Attributes& attributes) {
  return Await(StoreIn(attributes), nfs_stat64_async, path.c_str());
}

int NfsConnection::LinkStat(const std::string& path, Attributes& attributes) {
  return Await(StoreIn(attributes), nfs_lstat64_async, path.c_str());
}

int NfsConnection::List(const std::string& path, Children& children) {
  const auto store = [&](int /*result*/, void* data) {
    auto* const folder = static_cast<nfsdir*>(data);
    while (const nfsdirent* const child = nfs_readdir(context_, folder)) {
      const std::string_view name = child->name;
      if (name == "." || name == "..") continue;
      children.emplace_back(name, Attributes{.mode = child->mode,
                                             .inode = child->inode,
                                             .size = static_cast<int64_t>(child->size),
                                             .modified_seconds = child->mtime.tv_sec,
                                             .modified_nanoseconds = child->mtime_nsec});
    }
    nfs_closedir(context_, folder);
  };
  return Await(store, nfs_opendir_async, path.c_str());
}

// A broken connection cannot close its handle, and libnfs has no other way to free those few bytes.
int NfsConnection::WithFile(const std::string& path, int flags,
                            absl::FunctionRef<int(nfsfh*)> use) {
  nfsfh* file = nullptr;
  const auto store = [&](int /*result*/, void* data) { file = static_cast<nfsfh*>(data); };
  const int opening = Await(store, nfs_open2_async, path.c_str(), flags, Masked(0666));
  if (opening != 0) return opening;
  const int error = use(file);
  const int closing = Await(Ignore, nfs_close_async, file);
  return error != 0 ? error : closing;
}

int NfsConnection::Read(const std::string& path, int64_t offset, std::span<uint8_t> into) {
  return WithFile(path, O_RDONLY, [&](nfsfh* file) {
    while (!into.empty()) {
      int count = 0;
      const int error = Await([&](int result, void* /*data*/) { count = result; }, nfs_pread_async,
                              file, into.data(), std::min(into.size(), kReadBytes), offset);
      if (count == 0) return error != 0 ? error : ENODATA;
      into = into.subspan(count);
      offset += count;
    }
    return 0;
  });
}

int NfsConnection::MakeFolder(const std::string& path) {
  return Await(Ignore, nfs_mkdir2_async, path.c_str(), Masked(0777));
}

int NfsConnection::MakeFile(const std::string& path) {
  return WithFile(path, O_WRONLY | O_CREAT | O_EXCL, [](nfsfh* /*file*/) { return 0; });
}

// A server that restarts forgets what it has not synced, but it also breaks the connection.
int NfsConnection::Write(const std::string& path, int64_t offset, std::string_view bytes) {
  return WithFile(path, O_WRONLY, [&](nfsfh* file) {
    while (!bytes.empty()) {
      const std::string_view piece = bytes.substr(0, kWriteBytes);
      int count = 0;
      const int error = Await([&](int result, void* /*data*/) { count = result; }, nfs_pwrite_async,
                              file, piece.data(), piece.size(), offset);
      if (count == 0) return error != 0 ? error : ENOSPC;
      bytes.remove_prefix(count);
      offset += count;
    }
    return Await(Ignore, nfs_fsync_async, file);
  });
}

int NfsConnection::Rename(const std::string& from, const std::string& to) {
  return Await(Ignore, nfs_rename_async, from.c_str(), to.c_str());
}

int NfsConnection::RemoveFile(const std::string& path) {
  return Await(Ignore, nfs_unlink_async, path.c_str());
}

int NfsConnection::RemoveFolder(const std::string& path) {
  return Await(Ignore, nfs_rmdir_async, path.c_str());
}

}  // namespace podring::storage
