#include "k8s/api/session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>
#include <utility>

#include "common/os/sleep.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxMessageBytes = 2000;
constexpr absl::Duration kFirstDelay = absl::Milliseconds(50);
constexpr absl::Duration kMaxDelay = absl::Seconds(2);
constexpr absl::Duration kMaxRetryAfter = absl::Minutes(1);
// A server that is starting answers 401 and 403 until it has loaded its accounts and roles.
constexpr absl::Duration kStartingTime = absl::Seconds(5);
// A task that was permitted takes denials for final after this many times the patience.
constexpr int kDenialPatiences = 10;

std::string OneLine(std::string text) {
  if (text.size() > kMaxMessageBytes) text.replace(kMaxMessageBytes, text.npos, "...");
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  absl::RemoveExtraAsciiWhitespace(&text);
  return text;
}

absl::StatusCode CodeOf(int http, std::string_view reason) {
  switch (http) {
    case 400:
    case 413:
    case 422:
      return absl::StatusCode::kInvalidArgument;
    case 401:
      return absl::StatusCode::kUnauthenticated;
    case 403:
      return absl::StatusCode::kPermissionDenied;
    case 404:
      return absl::StatusCode::kNotFound;
    case 409:
      return reason == "AlreadyExists" ? absl::StatusCode::kAlreadyExists
                                       : absl::StatusCode::kAborted;
    case 408:
    case 410:
    case 429:
      return absl::StatusCode::kUnavailable;
    default:
      return http >= 500 ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition;
  }
}

}  // namespace

Session::Session(const Configuration& configuration, absl::Duration patience)
    : server_(configuration.endpoint.url.ToString()),
      name_space_(configuration.name_space),
      patience_(patience),
      credentials_(configuration.user),
      http_(configuration.endpoint) {}

Reply Session::Send(Request request, const std::stop_token& stop) {
  if (request.silence == absl::ZeroDuration()) {
    // Half, which leaves time to try another connection.
    request.silence = std::clamp(patience_ / 2, absl::Seconds(1), absl::Minutes(1));
  }
  Reply reply;
  std::optional<Identity> rejected;
  for (int attempt = 0; attempt < 2; ++attempt) {
    const absl::StatusOr<Identity> identity = credentials_.Current(stop);
    if (!identity.ok()) {
      return {.status = identity.status(), .fault = Fault::kDenial, .unanswered = reply.unanswered};
    }
    if (*identity == rejected) break;
    const int unanswered = reply.unanswered;
    reply = http_.Send(request, *identity, stop);
    reply.unanswered += unanswered;
    const bool away = reply.reconnected || reply.fault == Fault::kOutage || reply.code >= 500;
    if (away && contacted_) disturbed_millis_ = absl::ToUnixMillis(absl::Now());
    if (reply.code != 401) break;
    credentials_.Reject(*identity);
    rejected = *identity;
  }
  if (reply.code / 100 == 2 || reply.code == 101) {
    contacted_ = true;
  } else if (reply.status.ok()) {
    Interpret(request, reply);
  }
  return reply;
}

void Session::Interpret(const Request& request, Reply& reply) const {
  const Json body = Json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  const absl::StatusCode code = CodeOf(reply.code, TextAt(body, {"reason"}));
  std::string message = OneLine(TextAt(body, {"message"}));
  if (code == absl::StatusCode::kUnauthenticated) {
    message = absl::StrCat(server_, " did not accept the credentials (",
                           message.empty() ? "401" : message,
                           "); log in again, or check the kubeconfig's user");
  } else if (message.empty()) {
    message = absl::StrCat(server_, " answered HTTP ", reply.code, " (",
                           OneLine(reply.body.substr(0, 100)),
                           "); check that this is a working API server");
  } else if (code == absl::StatusCode::kUnavailable) {
    message = absl::StrCat(server_, " answered HTTP ", reply.code, ": ", message);
  }
  reply.status = absl::Status(code, message);

  // A creation conflicts when it races another to update a quota.
  if (code == absl::StatusCode::kUnavailable ||
      (code == absl::StatusCode::kAborted && request.method == "POST")) {
    reply.fault = Fault::kOutage;
  } else if (reply.code == 401 || reply.code == 403) {
    reply.fault = Fault::kDenial;
  }
  if (reply.code >= 500) ++reply.unanswered;  // It may have timed out after the write.
}

absl::StatusOr<Json> Session::Parse(const Reply& reply) const {
  if (!reply.status.ok()) return reply.status;
  Json object = Json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  if (object.is_object()) return object;
  return absl::InvalidArgumentError(
      absl::StrCat(server_, " did not answer in JSON; check that this is an API server"));
}

std::string Session::Path(Resource resource) const {
  return absl::StrCat(resource.group.empty() ? "/api" : "/apis/", resource.group, "/v1/namespaces/",
                      UrlEscape(name_space_), "/", resource.plural);
}

absl::StatusOr<std::string> Session::Path(Resource resource, const std::string& name) const {
  // These would address the whole collection, the namespace, or a part of an object.
  if (name.empty() || name == "." || name == ".." || absl::StrContains(name, '/')) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", absl::CHexEscape(name), "\" cannot be a name of ", resource.plural, "; check it"));
  }
  return absl::StrCat(Path(resource), "/", UrlEscape(name));
}

Retrier::Retrier(Session& session, absl::Duration patience, std::stop_token stop)
    : session_(session), patience_(patience), stop_(std::move(stop)), delay_(kFirstDelay) {}

Reply Retrier::Call(const Request& request) {
  for (int unanswered = 0;;) {
    Reply reply = session_.Send(request, stop_);
    unanswered = reply.unanswered += unanswered;
    // What has expired stays so, and the caller has to start over.
    if (reply.status.ok() || reply.code == 410) return reply;
    reply.status = Pause(reply);
    if (!reply.status.ok()) return reply;
  }
}

absl::Status Retrier::Pause(const Reply& reply) {
  if (stop_.stop_requested()) return absl::CancelledError("cancelled");
  if (!MayPass(reply)) return reply.status;

  // Clients that failed together should not return together.
  thread_local std::minstd_rand random(std::random_device{}());
  const absl::Duration jittered = delay_ * std::uniform_real_distribution(0.5, 1.0)(random);
  delay_ = std::min(delay_ * 2, kMaxDelay);
  const absl::Duration asked = std::min(reply.retry_after, kMaxRetryAfter);
  const absl::Duration left = deadline_ - absl::Now();
  if (!reply.status.ok() && left <= asked) return reply.status;
  return Sleep(std::max(asked, std::min(jittered, left)), stop_)
             ? absl::OkStatus()
             : absl::CancelledError("cancelled");
}

void Retrier::Progress() {
  deadline_ = absl::Now() + patience_;
  delay_ = kFirstDelay;
  denied_since_.reset();
}

bool Retrier::MayPass(const Reply& reply) {
  if (reply.status.ok() || reply.fault != Fault::kDenial) {
    denied_since_.reset();
    return reply.status.ok() || reply.fault == Fault::kOutage ||
           (reply.fault == Fault::kUnknownHost && session_.contacted());
  }
  const absl::Time now = absl::Now();
  if (!denied_since_) denied_since_ = now;
  if (permitted_) return now < *denied_since_ + session_.patience() * kDenialPatiences;
  return now < std::min(*denied_since_, session_.disturbed()) + kStartingTime;
}

}  // namespace podring::k8s
