#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storage/nfs/address.h"
#include "storage/posix.h"

struct nfs_context;
struct nfsfh;

namespace podring::storage {

// One connection to an NFS server, for one thread at a time. It never reconnects: after a fault
// that may pass it is broken, and every call fails.
//
// Paths are absolute within root(). A method that returns an int returns errno, or 0.
class NfsConnection {
 public:
  using Children = std::vector<std::pair<std::string, Attributes>>;

  explicit NfsConnection(const NfsAddress& address);
  NfsConnection(const NfsConnection&) = delete;
  NfsConnection& operator=(const NfsConnection&) = delete;
  ~NfsConnection();

  const std::string& root() const { return root_; }
  bool broken() const { return broken_; }
  // libnfs's account of the last failure.
  const std::string& cause() const { return cause_; }

  // `root` has no final slash, and so is empty for the server's own.
  int Mount(const std::string& root);

  // libnfs follows a loop of links for ever, so every other method needs a path that has been
  // through this. It replaces the links in `path`, and fails with EXDEV at one that leaves root().
  int Resolve(std::string& path, Attributes& attributes);

  int Stat(const std::string& path, Attributes& attributes);
  int LinkStat(const std::string& path, Attributes& attributes);
  // Follows no link among them.
  int List(const std::string& path, Children& children);
  // ENODATA if the file ends too soon.
  int Read(const std::string& path, int64_t offset, std::span<uint8_t> into);

  int MakeFolder(const std::string& path);
  int MakeFile(const std::string& path);
  // Returns once the bytes are on the server's disk.
  int Write(const std::string& path, int64_t offset, std::string_view bytes);
  int Rename(const std::string& from, const std::string& to);
  int RemoveFile(const std::string& path);
  int RemoveFolder(const std::string& path);

 private:
  struct Call;

  // Runs one of libnfs's asynchronous functions, and hands its result to `take`. The synchronous
  // ones have no time limit on connecting, and fail at any signal.
  template <typename Function, typename... Arguments>
  int Await(absl::FunctionRef<void(int, void*)> take, Function function, Arguments... arguments);
  void Serve(const Call& call);
  int Break(std::string_view cause);
  int Judge(int error);

  int WithFile(const std::string& path, int flags, absl::FunctionRef<int(nfsfh*)> use);

  const std::string host_;
  nfs_context* context_;
  std::string root_;
  bool mounted_ = false;
  bool broken_ = false;
  std::string cause_;
  Call* call_ = nullptr;  // The one that is awaited.
};

}  // namespace podring::storage
