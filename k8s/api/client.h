// A thin client of the Kubernetes API, for one namespace.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/strings/cord.h>
#include <absl/time/time.h>

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "k8s/api/access.h"
#include "k8s/api/json.h"

namespace podring::k8s {

struct Resource {
  std::string_view group;  // Empty for the core group. The version is always v1.
  std::string_view plural;
};

inline constexpr Resource kPods = {.plural = "pods"};
inline constexpr Resource kSecrets = {.plural = "secrets"};
inline constexpr Resource kEvents = {.plural = "events"};
inline constexpr Resource kJobs = {.group = "batch", .plural = "jobs"};

struct Selector {
  std::string labels;
  std::string fields;
};

// Objects by name.
using Snapshot = std::map<std::string, Json>;

struct LogRequest {
  std::string pod;
  std::string container;
  bool follow = false;  // Until the container ends.
};

struct AttachRequest {
  std::string pod;
  std::string container;  // It runs, and has `stdin` set.
  absl::Cord input;
  std::string receipt;  // What it writes to standard error once it has taken all of that.
};

// Calls are retried for `patience` while the server is away or overloaded. A stop request cancels
// one at once. Safe for any number of threads.
//
// Errors are one line, with the server's own message: UNAUTHENTICATED for 401, PERMISSION_DENIED
// for 403 (which quotas and admission use too), NOT_FOUND, ALREADY_EXISTS, INVALID_ARGUMENT for 400
// and 422 and for a certificate that is not trusted, UNAVAILABLE, CANCELLED.
class Client {
 public:
  // Contacts nothing. INVALID_ARGUMENT if there is no usable configuration.
  static absl::StatusOr<std::unique_ptr<Client>> Create(
      const Access& access, absl::Duration patience = absl::Seconds(30));

  virtual ~Client() = default;

  virtual const std::string& server() const = 0;
  virtual const std::string& name_space() const = 0;

  // Makes first contact, and returns this machine's IP address on the route to the server.
  virtual absl::StatusOr<std::string> LocalAddress(const std::stop_token& stop) = 0;

  // `object` has a name that nobody else would choose, so a retry that finds it made is a success.
  // That returns the server's copy, or `object` itself if reading it back is forbidden.
  virtual absl::StatusOr<Json> Create(Resource resource, const Json& object,
                                      const std::stop_token& stop) = 0;
  virtual absl::StatusOr<Json> Get(Resource resource, const std::string& name,
                                   const std::stop_token& stop) = 0;
  virtual absl::StatusOr<std::vector<Json>> List(Resource resource, const Selector& selector,
                                                 const std::stop_token& stop) = 0;
  virtual absl::Status MergePatch(Resource resource, const std::string& name, const Json& patch,
                                  const std::stop_token& stop) = 0;
  // Also deletes what the object owns, in the background. It is no error if it is already gone.
  virtual absl::Status Delete(Resource resource, const std::string& name,
                              const std::stop_token& stop) = 0;

  // Asks whether these credentials may do `verb`. `resource.plural` may be "pods/log".
  virtual absl::StatusOr<bool> Allowed(std::string_view verb, Resource resource,
                                       const std::stop_token& stop) = 0;

  // Lists, and then calls `changed` again whenever the selected objects change. It outlasts any
  // outage, and returns only CANCELLED or an error that waiting cannot cure.
  virtual absl::Status Watch(Resource resource, const Selector& selector,
                             absl::FunctionRef<void(const Snapshot&)> changed,
                             const std::stop_token& stop) = 0;

  // Hands over each line once, without its newline. Following outlasts any outage.
  virtual absl::Status ReadLog(const LogRequest& request,
                               absl::FunctionRef<void(std::string_view)> line,
                               const std::stop_token& stop) = 0;

  // Feeds a container's standard input, as `kubectl attach` does, and waits for its receipt. Once
  // bytes have been sent it does not try again.
  virtual absl::Status Attach(const AttachRequest& request, const std::stop_token& stop) = 0;
};

// The namespace that Create would choose, without needing credentials; else "default".
std::string ConfiguredNamespace(const Access& access);

}  // namespace podring::k8s
