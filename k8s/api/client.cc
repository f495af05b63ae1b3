#include "k8s/api/client.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "k8s/api/configuration.h"
#include "k8s/api/pod_attach.h"
#include "k8s/api/pod_log.h"
#include "k8s/api/session.h"
#include "k8s/api/watch.h"

namespace podring::k8s {
namespace {

// A server that has never answered is more likely a wrong address than an outage.
constexpr absl::Duration kFirstContactPatience = absl::Milliseconds(2500);

// Without it, deleting a Job leaves its pods.
constexpr char kDeleteOptions[] =
    R"({"apiVersion":"v1","kind":"DeleteOptions","propagationPolicy":"Background"})";

absl::StatusOr<std::string> Serialize(const Json& value) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    return absl::InvalidArgumentError(
        "Kubernetes takes only UTF-8; check the arguments, names and environment for other bytes");
  }
}

class RestClient final : public Client {
 public:
  RestClient(const Configuration& configuration, absl::Duration patience)
      : session_(configuration, patience) {}

  Session& session() { return session_; }

  const std::string& server() const override { return session_.server(); }
  const std::string& name_space() const override { return session_.name_space(); }

  absl::StatusOr<std::string> LocalAddress(const std::stop_token& stop) override {
    const Request request = {.target = "/version"};
    Reply reply =
        Retrier(session_, std::min(session_.patience(), kFirstContactPatience), stop).Call(request);
    if (reply.fault == Fault::kOutage && (reply.code != 0 || session_.contacted())) {
      reply = Call(request, stop);
    }
    // The version itself is of no interest.
    if (!absl::IsPermissionDenied(reply.status)) {
      ABSL_RETURN_IF_ERROR(session_.Parse(reply).status());
    }
    return reply.local_address;
  }

  absl::StatusOr<Json> Create(Resource resource, const Json& object,
                              const std::stop_token& stop) override {
    const std::string name = TextAt(object, {"metadata", "name"});
    ABSL_RETURN_IF_ERROR(session_.Path(resource, name).status());
    ABSL_ASSIGN_OR_RETURN(std::string body, Serialize(object));
    // Otherwise the server drops a misspelt field of a user's template, with only a warning.
    const Reply reply = Call({.method = "POST",
                              .target = session_.Path(resource) + "?fieldValidation=Strict",
                              .body = std::move(body)},
                             stop);
    // If an earlier attempt made it, this one finds the name taken, or first the quota spent.
    const bool taken = absl::IsAlreadyExists(reply.status);
    if (reply.unanswered > 0 && (taken || absl::IsPermissionDenied(reply.status))) {
      absl::StatusOr<Json> made = Get(resource, name, stop);
      if (taken && absl::IsPermissionDenied(made.status())) return object;
      if (taken || made.ok() || absl::IsCancelled(made.status())) return made;
    }
    return session_.Parse(reply);
  }

  absl::StatusOr<Json> Get(Resource resource, const std::string& name,
                           const std::stop_token& stop) override {
    ABSL_ASSIGN_OR_RETURN(const std::string path, session_.Path(resource, name));
    return session_.Parse(Call({.target = path}, stop));
  }

  absl::StatusOr<std::vector<Json>> List(Resource resource, const Selector& selector,
                                         const std::stop_token& stop) override {
    Retrier retrier(session_, session_.patience(), stop);
    ABSL_ASSIGN_OR_RETURN(Listing listing, ListObjects(session_, retrier, resource, selector));
    return std::move(listing.items);
  }

  absl::Status MergePatch(Resource resource, const std::string& name, const Json& patch,
                          const std::stop_token& stop) override {
    ABSL_ASSIGN_OR_RETURN(const std::string path, session_.Path(resource, name));
    ABSL_ASSIGN_OR_RETURN(const std::string body, Serialize(patch));
    const Request request = {.method = "PATCH",
                             .target = path,
                             .body = body,
                             .content_type = "application/merge-patch+json"};
    return Call(request, stop).status;
  }

  absl::Status Delete(Resource resource, const std::string& name,
                      const std::stop_token& stop) override {
    ABSL_ASSIGN_OR_RETURN(const std::string path, session_.Path(resource, name));
    const Reply reply = Call({.method = "DELETE", .target = path, .body = kDeleteOptions}, stop);
    return absl::IsNotFound(reply.status) ? absl::OkStatus() : reply.status;
  }

  absl::StatusOr<bool> Allowed(std::string_view verb, Resource resource,
                               const std::stop_token& stop) override {
    const std::pair<std::string, std::string> parts = absl::StrSplit(resource.plural, '/');
    const Json attributes = {{"namespace", name_space()},
                             {"verb", verb},
                             {"group", resource.group},
                             {"resource", parts.first},
                             {"subresource", parts.second}};
    ABSL_ASSIGN_OR_RETURN(const std::string body,
                          Serialize({{"apiVersion", "authorization.k8s.io/v1"},
                                     {"kind", "SelfSubjectAccessReview"},
                                     {"spec", {{"resourceAttributes", attributes}}}}));
    const Request request = {.method = "POST",
                             .target = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                             .body = body};
    ABSL_ASSIGN_OR_RETURN(const Json review, session_.Parse(Call(request, stop)));
    return At(review, {"status", "allowed"}) == true;
  }

  absl::Status Watch(Resource resource, const Selector& selector,
                     absl::FunctionRef<void(const Snapshot&)> changed,
                     const std::stop_token& stop) override {
    return WatchObjects(session_, resource, selector, changed, stop);
  }

  absl::Status ReadLog(const LogRequest& request, absl::FunctionRef<void(std::string_view)> line,
                       const std::stop_token& stop) override {
    return ReadPodLog(session_, request, line, stop);
  }

  absl::Status Attach(const AttachRequest& request, const std::stop_token& stop) override {
    return AttachToPod(session_, request, stop);
  }

 private:
  Reply Call(const Request& request, const std::stop_token& stop) {
    return Retrier(session_, session_.patience(), stop).Call(request);
  }

  Session session_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const Access& access,
                                                       absl::Duration patience) {
  ABSL_ASSIGN_OR_RETURN(const Configuration configuration, Configure(access));
  auto client = std::make_unique<RestClient>(configuration, patience);
  // A bad token can be told now. A plugin would contact its provider.
  if (!configuration.user.plugin) {
    const absl::Status usable = client->session().credentials().Current({}).status();
    if (!usable.ok()) return absl::InvalidArgumentError(usable.message());
  }
  return client;
}

}  // namespace podring::k8s
