#include "k8s/api/http.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "common/os/ca_bundle.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxBodyBytes = 64 << 20;
constexpr absl::Duration kConnectTimeout = absl::Seconds(10);
// With these a quiet stream notices within half a minute that its peer has vanished.
constexpr int64_t kKeepAliveSeconds = 10;
constexpr int64_t kKeepAliveProbes = 2;

class StringList {
 public:
  void Add(const std::string& text) {
    head_.reset(curl_slist_append(head_.release(), text.c_str()));
  }
  curl_slist* get() const { return head_.get(); }

 private:
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> head_ = {nullptr, curl_slist_free_all};
};

void SetPem(CURL* curl, CURLoption option, std::string pem) {
  curl_blob blob = {.data = pem.data(), .len = pem.size(), .flags = CURL_BLOB_COPY};
  if (!pem.empty()) curl_easy_setopt(curl, option, &blob);
}

// One request on one handle, and everything that libcurl points to meanwhile.
class Transfer {
 public:
  Transfer(CURL* curl, const Endpoint& endpoint, const Request& request, const Identity& identity)
      : curl_(curl), endpoint_(endpoint), request_(request) {
    SetRoute();
    SetTls(identity);
    SetMessage(identity);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, OnBody);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_PREREQFUNCTION, OnSend);
    curl_easy_setopt(curl_, CURLOPT_PREREQDATA, this);
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, detail_.data());
  }
  Transfer(const Transfer&) = delete;
  ~Transfer() { curl_easy_reset(curl_); }

  Reply Run(CURLM* multi, const std::stop_token& stop) {
    curl_multi_add_handle(multi, curl_);
    const absl::Cleanup remove = [&] { curl_multi_remove_handle(multi, curl_); };
    const std::stop_callback wake(stop, [multi] { curl_multi_wakeup(multi); });
    reply_.status = Drive(multi, stop);

    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_, CURLINFO_RETRY_AFTER, &seconds);
    reply_.retry_after = absl::Seconds(seconds);
    // libcurl sends again by itself when a kept connection closes without an answer.
    reply_.unanswered = std::max(0, sends_ - (reply_.status.ok() ? 1 : 0));
    return std::move(reply_);
  }

  // Whether the reply was read to its end, so that the connection can serve another.
  bool finished() const { return finished_; }

 private:
  void SetRoute() {
    ServerUrl url = endpoint_.url;
    if (!endpoint_.tls_server_name.empty() && url.scheme == "https") {
      // libcurl verifies the name in the URL, so that is changed and the connection diverted back.
      connect_to_.Add(absl::StrCat("::", url.host, ":"));
      headers_.Add(absl::StrCat("Host: ", url.host, ":", url.port));
      url.host = endpoint_.tls_server_name;
      if (absl::StrContains(url.host, ':')) url.host = absl::StrCat("[", url.host, "]");
      curl_easy_setopt(curl_, CURLOPT_CONNECT_TO, connect_to_.get());
    }
    if (request_.upgrade) {
      url.scheme = url.scheme == "https" ? "wss" : "ws";
      headers_.Add("Sec-WebSocket-Protocol: " + request_.upgrade->protocol);
      curl_easy_setopt(curl_, CURLOPT_CONNECT_ONLY, 2L);  // Done after the reply's headers.
    }
    curl_easy_setopt(curl_, CURLOPT_URL, (url.ToString() + request_.target).c_str());
    if (endpoint_.proxy) {
      curl_easy_setopt(curl_, CURLOPT_PROXY, endpoint_.proxy->c_str());
      curl_easy_setopt(curl_, CURLOPT_NOPROXY, "");
    }
    // Giving up on a silent stream then closes its connection; HTTP/2 would use it again.
    curl_easy_setopt(curl_, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_QUICK_EXIT, 1L);  // A stop does not wait for the resolver.
    curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT_MS, absl::ToInt64Milliseconds(kConnectTimeout));
    curl_easy_setopt(curl_, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl_, CURLOPT_TCP_KEEPIDLE, kKeepAliveSeconds);
    curl_easy_setopt(curl_, CURLOPT_TCP_KEEPINTVL, kKeepAliveSeconds);
    curl_easy_setopt(curl_, CURLOPT_TCP_KEEPCNT, kKeepAliveProbes);
  }

  void SetTls(const Identity& identity) {
    if (endpoint_.skip_verification) {
      curl_easy_setopt(curl_, CURLOPT_SSL_VERIFYPEER, 0L);
      curl_easy_setopt(curl_, CURLOPT_SSL_VERIFYHOST, 0L);
    } else if (!endpoint_.ca_pem.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, nullptr);
      curl_easy_setopt(curl_, CURLOPT_CAPATH, nullptr);
      SetPem(curl_, CURLOPT_CAINFO_BLOB, endpoint_.ca_pem);
    } else if (const char* roots = CaBundle()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, roots);
    }
    SetPem(curl_, CURLOPT_SSLCERT_BLOB, identity.certificate_pem);
    SetPem(curl_, CURLOPT_SSLKEY_BLOB, identity.key_pem);
    curl_easy_setopt(curl_, CURLOPT_KEYPASSWD, "");  // Never a prompt.
  }

  void SetMessage(const Identity& identity) {
    curl_easy_setopt(curl_, CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    curl_easy_setopt(curl_, CURLOPT_USERAGENT, "podring/" PODRING_VERSION);
    headers_.Add("Accept: application/json, */*");
    if (!identity.token.empty()) headers_.Add("Authorization: Bearer " + identity.token);
    if (!request_.body.empty()) {
      headers_.Add("Content-Type: " + request_.content_type);
      headers_.Add("Expect:");
      curl_easy_setopt(curl_, CURLOPT_POSTFIELDS, request_.body.c_str());
    }
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers_.get());
  }

  // Taking fewer bytes than were offered makes libcurl fail with CURLE_WRITE_ERROR.
  static size_t OnBody(char* bytes, size_t /*one*/, size_t count, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (transfer.reply_.body.size() + count > kMaxBodyBytes) return 0;
    transfer.reply_.body.append(bytes, count);
    transfer.heard_ = absl::Now();
    return count;
  }

  static int OnSend(void* self, char* /*remote*/, char* local, int /*port*/, int /*local_port*/) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    transfer.reply_.local_address = local;
    ++transfer.sends_;
    return CURL_PREREQFUNC_OK;
  }

  absl::Status Drive(CURLM* multi, const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      int count = 0;
      if (const CURLMcode error = curl_multi_perform(multi, &count); error != CURLM_OK) {
        return absl::InternalError(curl_multi_strerror(error));
      }
      int64_t code = 0;
      curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
      reply_.code = code;
      if (request_.on_line && code == 200 && !DeliverLines(stop)) {
        if (stop.stop_requested()) break;
        return absl::OkStatus();
      }
      if (const CURLMsg* const done = curl_multi_info_read(multi, &count)) {
        if (request_.upgrade && code != 0) return Talk(*request_.upgrade, done->data.result, stop);
        finished_ = done->data.result == CURLE_OK;
        return finished_ ? absl::OkStatus() : Explain(done->data.result);
      }
      const absl::Duration left = heard_ + request_.silence - absl::Now();
      if (left <= absl::ZeroDuration()) {
        return Unreachable(absl::StrCat("no answer in ", absl::FormatDuration(request_.silence)));
      }
      curl_multi_poll(multi, nullptr, 0, absl::ToInt64Milliseconds(left) + 1, nullptr);
    }
    return absl::CancelledError("cancelled");
  }

  // To libcurl a refusal is an error. Here it is a whole reply.
  absl::Status Talk(const Upgrade& upgrade, CURLcode handshake, const std::stop_token& stop) {
    if (reply_.code >= 300) return absl::OkStatus();
    if (handshake != CURLE_OK) return Explain(handshake);
    WebSocket socket(curl_, upgrade.silence, stop);
    return upgrade.talk(socket);
  }

  // Not from libcurl's callback, since a reader may throw, or take its time.
  bool DeliverLines(const std::stop_token& stop) {
    const std::string_view body = reply_.body;
    size_t start = 0;
    for (size_t end = body.find('\n', scanned_); end != body.npos; end = body.find('\n', start)) {
      if (stop.stop_requested() || !request_.on_line(body.substr(start, end - start))) return false;
      start = end + 1;
      heard_ = absl::Now();
    }
    scanned_ = reply_.body.erase(0, start).size();
    return true;
  }

  absl::Status Unreachable(std::string_view cause, Fault fault = Fault::kOutage) {
    reply_.fault = fault;
    return absl::UnavailableError(absl::StrCat(
        "cannot reach the API server at ", endpoint_.url.ToString(), " (", cause,
        "); check that the cluster is up, and its address in --master or the kubeconfig"));
  }

  absl::Status Explain(CURLcode result) {
    const std::string_view cause = detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(result);
    const std::string server = endpoint_.url.ToString();
    switch (result) {
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        return absl::InvalidArgumentError(
            absl::StrCat("the certificate of ", server, " is not trusted (", cause,
                         "); check the address and the kubeconfig's certificate-authority"));
      case CURLE_SSL_CERTPROBLEM:
      case CURLE_BAD_FUNCTION_ARGUMENT:
        return absl::InvalidArgumentError(absl::StrCat("the client certificate cannot be used (",
                                                       cause,
                                                       "); give it with its unencrypted key"));
      case CURLE_URL_MALFORMAT:
      case CURLE_UNSUPPORTED_PROTOCOL:
        return absl::InvalidArgumentError(absl::StrCat("cannot speak HTTP to ", server, " (", cause,
                                                       "); check the address and the kubeconfig"));
      case CURLE_WRITE_ERROR:
        return absl::ResourceExhaustedError(
            absl::StrCat(server, " sent a reply or a line of more than 64 MiB; check the address"));
      case CURLE_COULDNT_RESOLVE_PROXY:  // Its text may quote the proxy's password.
        return Unreachable("its proxy's address is wrong", Fault::kUnknownHost);
      case CURLE_COULDNT_RESOLVE_HOST:
        return Unreachable(cause, Fault::kUnknownHost);
      default:
        return Unreachable(cause);
    }
  }

  CURL* const curl_;
  const Endpoint& endpoint_;
  const Request& request_;
  StringList headers_;
  StringList connect_to_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  Reply reply_;
  absl::Time heard_ = absl::Now();
  size_t scanned_ = 0;  // This much of the body has no newline.
  int sends_ = 0;
  bool finished_ = false;
};

}  // namespace

// The multi handle holds the socket, and lets another thread interrupt a wait.
class Http::Connection {
 public:
  Reply Send(const Endpoint& endpoint, const Request& request, const Identity& identity,
             const std::stop_token& stop) {
    if (!multi_ || !easy_) return {.status = absl::InternalError("libcurl cannot start")};
    Transfer transfer(easy_.get(), endpoint, request, identity);
    Reply reply = transfer.Run(multi_.get(), stop);
    int64_t connects = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_NUM_CONNECTS, &connects);
    reply.reconnected = open_ && connects > 0;
    open_ = transfer.finished();
    return reply;
  }

  bool open() const { return open_; }

 private:
  // First, since it initializes libcurl.
  const std::unique_ptr<CURL, void (*)(CURL*)> easy_ = {curl_easy_init(), curl_easy_cleanup};
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_ = {curl_multi_init(),
                                                                curl_multi_cleanup};
  bool open_ = false;
};

Http::Http(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

Http::~Http() = default;

Reply Http::Send(const Request& request, const Identity& identity, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Connection>());
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  Reply reply = connection->Send(endpoint_, request, identity, stop);
  lock.lock();
  if (connection->open()) idle_.push_back(std::move(connection));
  // The others have most likely gone the same way, and each could take a timeout to say so.
  if (reply.fault == Fault::kOutage) idle_.clear();
  return reply;
}

}  // namespace podring::k8s
