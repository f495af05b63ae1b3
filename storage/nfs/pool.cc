#include "storage/nfs/pool.h"

#include <absl/base/no_destructor.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "storage/location.h"
#include "storage/retry.h"

namespace podring::storage {
namespace {

using Connection = std::unique_ptr<NfsConnection>;

constexpr std::string_view kCheckExport =
    "and that the export admits this host and, unless you are root, has the option insecure";

bool Holds(const NfsConnection& connection, const std::string& path) {
  return (path + "/").starts_with(connection.root() + "/");
}

// The idle connections to one server.
class Pool {
 public:
  Pool(NfsAddress address, std::string_view name)
      : address_(std::move(address)),
        retrier_(absl::StrCat("the NFS server ", name),
                 address_.version == 4
                     ? "check the host and port, or add ?version=3 if it lacks NFSv4.0"
                     : "check the host, and its rpcbind or ?nfsport= and mountport=") {}

  Retrier& retrier() { return retrier_; }

  absl::StatusOr<Connection> Take(std::string_view uri, const std::string& path) {
    {
      const std::scoped_lock lock(mutex_);
      const auto idle = std::ranges::find_if(
          idle_, [&](const Connection& connection) { return Holds(*connection, path); });
      if (idle != idle_.end()) {
        Connection connection = std::move(*idle);
        idle_.erase(idle);
        return connection;
      }
    }
    return Connect(uri, path);
  }

  void Return(Connection connection) {
    const std::scoped_lock lock(mutex_);
    if (connection->broken()) {
      idle_.clear();  // Whatever broke one has probably broken them all.
    } else {
      idle_.push_back(std::move(connection));
    }
  }

 private:
  // Version 4 has one tree. Version 3 has exports, and a URI does not say where the name of one
  // ends, so the folders on the path are tried from the top.
  absl::StatusOr<Connection> Connect(std::string_view uri, const std::string& path) {
    for (size_t end = 0;; end = path.find('/', end + 1)) {
      auto connection = std::make_unique<NfsConnection>(address_);
      const int error = connection->Mount(path.substr(0, end));
      if (connection->broken()) return absl::UnavailableError(connection->cause());
      if (error == 0) {
        retrier_.NoteAnswer();
        return connection;
      }
      if (address_.version == 4 || end >= path.size()) {
        return CannotReadNfs(*connection, uri, error);
      }
    }
  }

  const NfsAddress address_;
  Retrier retrier_;
  std::mutex mutex_;
  std::vector<Connection> idle_;
};

absl::StatusOr<Pool*> PoolOf(std::string_view uri) {
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<std::string, Pool>> pools;
  ABSL_ASSIGN_OR_RETURN(NfsAddress address, NfsAddress::Parse(uri));
  const Location location(uri);
  const std::string key = absl::StrCat(location.server, location.options);
  const std::scoped_lock lock(*mutex);
  return &pools->try_emplace(key, std::move(address), location.server).first->second;
}

// Without dots or a final slash.
std::string NormalPath(std::string_view uri) {
  std::string path =
      std::filesystem::path(absl::StrCat(Location(uri).path, "/")).lexically_normal();
  while (path.ends_with('/')) path.pop_back();
  return path;
}

// The errors that mean something else than on a local disk.
std::optional<absl::Status> Explain(const NfsConnection& connection, std::string_view uri,
                                    int error) {
  if (error == EACCES || error == EPERM) {
    return Fault(
        absl::StatusCode::kPermissionDenied, uri,
        absl::StrCat("the NFS server denies access; check the permissions, ", kCheckExport));
  }
  if (error == ERANGE) {
    return BadFile(uri, absl::StrCat("the NFS server refuses it (", connection.cause(),
                                     "); check the path and the export"));
  }
  return std::nullopt;
}

}  // namespace

std::string NfsPath(const NfsConnection& connection, std::string_view uri) {
  const std::string path = NormalPath(uri);
  if (!Holds(connection, path)) return "";
  return path == connection.root() ? "/" : path.substr(connection.root().size());
}

absl::Status WithNfs(std::string_view uri,
                     absl::FunctionRef<absl::Status(NfsConnection&, std::string path)> attempt) {
  ABSL_ASSIGN_OR_RETURN(Pool* const pool, PoolOf(uri));
  const std::string path = NormalPath(uri);
  return pool->retrier().Run(uri, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(Connection connection, pool->Take(uri, path));
    absl::Status status = attempt(*connection, NfsPath(*connection, uri));
    if (connection->broken()) status = absl::UnavailableError(connection->cause());
    pool->Return(std::move(connection));
    return status;
  });
}

absl::Status CannotReadNfs(const NfsConnection& connection, std::string_view uri, int error) {
  // A server may hide an export from those whom it does not admit.
  if (error == ENOENT) {
    return Fault(absl::StatusCode::kNotFound, uri,
                 absl::StrCat("no such file or folder; check the path, ", kCheckExport));
  }
  if (error == EXDEV) {
    return BadFile(uri, "has a link that is absolute or leaves the export; make it relative");
  }
  return Explain(connection, uri, error).value_or(CannotRead(uri, error));
}

absl::Status CannotWriteNfs(const NfsConnection& connection, std::string_view uri, int error) {
  return Explain(connection, uri, error).value_or(CannotWrite(uri, error));
}

}  // namespace podring::storage
