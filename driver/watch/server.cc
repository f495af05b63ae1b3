#include "driver/watch/server.h"

#include <absl/strings/str_cat.h>
#include <httplib.h>
#include <sys/socket.h>

#include <thread>

#include "common/os/steady_clock.h"
#include "common/rpc/rpc.h"
#include "common/text/quoted.h"
#include "driver/watch/page.h"
#include "driver/watch/prometheus.h"

namespace podring::watch {
namespace {

constexpr int kUsualPorts = 16;
constexpr int kServerThreads = 4;
constexpr int kMostWaitingRequests = 64;
// A little over the page's period.
constexpr absl::Duration kPollPatience = absl::Milliseconds(1500);

class HttpServer final : public Server {
 public:
  HttpServer(const Journal& journal, const std::string& secret)
      : journal_(journal), root_(secret.empty() ? "" : "/" + secret) {
    http_.new_task_queue = [] {
      return new httplib::ThreadPool(kServerThreads, kServerThreads, kMostWaitingRequests);
    };
    // The default is SO_REUSEPORT, with which a second job would share the first one's port.
    http_.set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    // So that no caller holds a thread, or the job's end, for long.
    http_.set_keep_alive_max_count(1);
    http_.set_keep_alive_timeout(1);
    http_.set_read_timeout(1);
    http_.set_write_timeout(2);
    http_.set_payload_max_length(0);
    http_.set_default_headers(
        {{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
    AddRoutes();
  }
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  ~HttpServer() override { http_.stop(); }

  bool Listen(const std::string& host, int port) {
    if (port == 0) {
      port = http_.bind_to_any_port(host);
    } else if (!http_.bind_to_port(host, port)) {
      port = -1;
    }
    if (port < 0) return false;
    url_ = absl::StrCat("http://", JoinHostPort(host, port), root_, root_.empty() ? "" : "/");
    thread_ = std::jthread([this] { http_.listen_after_bind(); });
    http_.wait_until_ready();  // Until then, stop would do nothing.
    return true;
  }

  std::string url() const override { return url_; }

  void AwaitLastPoll() override {
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&showed_end_),
                            last_poll_ + kPollPatience - SteadyNow());
  }

 private:
  using Request = httplib::Request;
  using Response = httplib::Response;

  void AddRoutes() {
    http_.Get(root_ + "/", [this](const Request& /*request*/, Response& response) {
      response.set_content(PageHtml(Poll()), "text/html; charset=utf-8");
    });
    http_.Get(root_ + "/state.json", [this](const Request& /*request*/, Response& response) {
      response.set_content(StateJson(Poll()), "application/json");
    });
    http_.Get(root_ + "/metrics", [this](const Request& /*request*/, Response& response) {
      response.set_content(PrometheusText(journal_.View()), "text/plain; version=0.0.4");
    });
    http_.Get(root_ + "/healthz", [](const Request& /*request*/, Response& response) {
      response.set_content("ok\n", "text/plain");
    });
    http_.Get(root_ + "/readyz", [this](const Request& /*request*/, Response& response) {
      const JobView::Phase phase = journal_.phase();
      const bool ready = phase != JobView::Phase::kStarting && phase != JobView::Phase::kWaiting;
      if (!ready) response.status = httplib::ServiceUnavailable_503;
      response.set_content(ready ? "ok\n" : "waiting for executors\n", "text/plain");
    });
  }

  JobView Poll() {
    JobView view = journal_.View();
    const absl::MutexLock lock(mutex_);
    last_poll_ = SteadyNow();
    showed_end_ = view.has_ended();
    return view;
  }

  const Journal& journal_;
  std::string root_;
  std::string url_;
  absl::Mutex mutex_;
  absl::Time last_poll_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool showed_end_ ABSL_GUARDED_BY(mutex_) = false;
  httplib::Server http_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const Journal& journal) {
  const int tries = options.port ? 1 : kUsualPorts + 1;
  for (int i = 0; i < tries; ++i) {
    auto server = std::make_unique<HttpServer>(journal, options.secret);
    const int port = options.port.value_or(i < kUsualPorts ? ServerOptions::kUsualPort + i : 0);
    if (server->Listen(options.host, port)) return server;
  }
  if (options.port.value_or(0) == 0) {
    return absl::InvalidArgumentError(absl::StrCat("--ui-host ", Quoted(options.host),
                                                   " is no address of this machine; name one"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("cannot serve the job's page on ", JoinHostPort(options.host, *options.port),
                   "; choose another --ui-port or --ui-host, or pass --no-ui"));
}

}  // namespace podring::watch
