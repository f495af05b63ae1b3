#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>

#include "k8s/api/configuration.h"
#include "k8s/api/json.h"

namespace podring::k8s {

// The user's kubeconfig files, merged as kubectl merges them. Only the entries in use are checked.
class Kubeconfig {
 public:
  struct Context {
    std::string cluster;
    std::string user;
    std::string name_space;
  };

  // `file` alone if it is given, else those of $KUBECONFIG that exist, else ~/.kube/config.
  static absl::StatusOr<Kubeconfig> Load(const std::string& file);

  // The context called `name`. Without a name, the current one, unless only another has `server`.
  absl::StatusOr<std::optional<Context>> Choose(const std::string& name,
                                                const std::optional<ServerUrl>& server) const;

  // With `with_trust` false, the settings for verifying the server are not read.
  absl::StatusOr<Endpoint> EndpointOf(const Context& context, bool with_trust) const;
  absl::StatusOr<User> UserOf(const Context& context, const Endpoint& endpoint) const;

  // The files that were looked for.
  const std::string& files() const { return files_; }
  bool has_contexts() const { return !contexts_.empty(); }

 private:
  struct Entry {
    Json fields;
    std::string file;
  };
  using Entries = std::map<std::string, Entry>;

  absl::Status Merge(const std::string& file);
  absl::StatusOr<Entry> Find(const Entries& entries, const std::string& kind,
                             const std::string& name) const;
  bool HasServer(const std::string& context, const ServerUrl& server) const;

  std::string files_;
  std::string current_context_;
  Entries clusters_;
  Entries contexts_;
  Entries users_;
};

// Certificates or a key.
absl::StatusOr<std::string> ReadPemFile(const std::string& path);

}  // namespace podring::k8s
