#include "k8s/api/pod_log.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <utility>

namespace podring::k8s {
namespace {

// A container may well be quiet for longer. Asking again then does no harm.
constexpr absl::Duration kFollowSilence = absl::Minutes(5);

// Tells new lines from those that a resumed log repeats. The server resumes only at a whole second,
// lines may share a timestamp, and those of standard output and error may be slightly out of order.
// So a log is resumed a little early, and the lines from there on are remembered.
class Cursor {
 public:
  // Begins a request, and returns its sinceTime.
  std::string Resume() {
    since_ = Horizon();
    repeats_ = recent_;
    if (since_ == absl::InfinitePast()) return "";
    return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", since_, absl::UTCTimeZone());
  }

  // Takes the timestamp off `line`, and says whether the line is new.
  bool Advance(std::string_view& line) {
    const size_t space = std::min(line.find(' '), line.size());
    absl::Time time;
    if (absl::ParseTime(absl::RFC3339_full, line.substr(0, space), &time, nullptr)) {
      line.remove_prefix(std::min(space + 1, line.size()));
    } else {
      time = newest_;  // A remark by the node.
    }
    const Mark mark = {time, std::hash<std::string_view>()(line)};
    if (time < since_ || !repeats_.extract(mark).empty()) return false;
    newest_ = std::max(newest_, time);
    recent_.insert(mark);
    recent_.erase(recent_.begin(), recent_.lower_bound({Horizon(), 0}));
    return true;
  }

 private:
  using Mark = std::pair<absl::Time, size_t>;

  absl::Time Horizon() const {
    if (newest_ == absl::InfinitePast()) return newest_;
    return absl::FromUnixSeconds(absl::ToUnixSeconds(newest_) - 1);
  }

  absl::Time newest_ = absl::InfinitePast();
  absl::Time since_ = absl::InfinitePast();
  std::multiset<Mark> recent_;
  std::multiset<Mark> repeats_;  // Yet to come in this request.
};

const Json* FindContainer(const Json& containers, const std::string& name) {
  for (const Json& container : containers) {
    if (TextAt(container, {"name"}) == name) return &container;
  }
  return nullptr;
}

bool HasContainer(const Json& pod, const std::string& name) {
  return FindContainer(At(pod, {"spec", "containers"}), name) != nullptr;
}

bool HasEnded(const Json& pod, const std::string& name) {
  const std::string phase = TextAt(pod, {"status", "phase"});
  if (phase == "Succeeded" || phase == "Failed") return true;
  const Json* status = FindContainer(At(pod, {"status", "containerStatuses"}), name);
  return status != nullptr && !At(*status, {"state", "terminated"}).is_null();
}

class LogReader {
 public:
  LogReader(Session& session, std::string pod_path, std::string container,
            absl::FunctionRef<void(std::string_view)> line, std::stop_token stop)
      : session_(session),
        pod_path_(std::move(pod_path)),
        container_(std::move(container)),
        line_(line),
        stop_(std::move(stop)) {}

  // What the log holds now.
  Reply ReadToEnd() {
    Retrier retrier(session_, session_.patience(), stop_);
    while (true) {
      Reply reply = Stream(/*follow=*/false, retrier);
      if (reply.status.ok()) {
        DeliverUnfinished();
        return reply;
      }
      reply.status = retrier.Pause(reply);
      if (!reply.status.ok()) return reply;
    }
  }

  // A stream also ends cleanly when a server shuts down, so only the pod can say that it is over.
  absl::Status Follow() {
    Retrier retrier(session_, absl::InfiniteDuration(), stop_);
    for (bool existed = false;;) {
      Reply reply = Stream(/*follow=*/true, retrier);
      existed = existed || reply.code == 200;
      // 400 is a container that has not started, and 404 or 500 may be its node's answer.
      if (reply.status.ok() || reply.code == 400 || reply.code == 404 || reply.code == 500) {
        const absl::StatusOr<Json> pod = session_.Parse(retrier.Call({.target = pod_path_}));
        if (absl::IsNotFound(pod.status()) && existed) break;
        ABSL_RETURN_IF_ERROR(pod.status());
        existed = true;
        if (reply.code == 400 && !HasContainer(*pod, container_)) return reply.status;
        if (HasEnded(*pod, container_)) {
          // It may have written more since the stream ended, or never have had a log.
          reply = ReadToEnd();
          if (reply.status.ok() || reply.code == 400 || reply.code == 404) break;
          if (reply.code == 500) return reply.status;
        } else {
          reply.status = absl::OkStatus();
        }
      }
      ABSL_RETURN_IF_ERROR(retrier.Pause(reply));
    }
    DeliverUnfinished();
    return absl::OkStatus();
  }

 private:
  Reply Stream(bool follow, Retrier& retrier) {
    const Query query = {{"container", container_},
                         {"follow", follow ? "true" : ""},
                         {"timestamps", "true"},
                         {"sinceTime", cursor_.Resume()}};
    const auto on_line = [&](std::string_view line) {
      if (Deliver(line)) retrier.Progress();
      return true;
    };
    Reply reply = session_.Send({.target = pod_path_ + "/log" + QueryString(query),
                                 .silence = follow ? kFollowSilence : absl::ZeroDuration(),
                                 .on_line = on_line},
                                stop_);
    if (reply.code == 200) {
      retrier.Permit();
      unfinished_ = reply.body;
    }
    return reply;
  }

  bool Deliver(std::string_view line) {
    if (!cursor_.Advance(line)) return false;
    line_(line);
    return true;
  }

  void DeliverUnfinished() {
    if (!unfinished_.empty()) Deliver(std::exchange(unfinished_, ""));
  }

  Session& session_;
  const std::string pod_path_;
  const std::string container_;
  const absl::FunctionRef<void(std::string_view)> line_;
  const std::stop_token stop_;
  Cursor cursor_;
  std::string unfinished_;  // A last line without its newline, which more may follow.
};

}  // namespace

absl::Status ReadPodLog(Session& session, const LogRequest& request,
                        absl::FunctionRef<void(std::string_view)> line,
                        const std::stop_token& stop) {
  ABSL_ASSIGN_OR_RETURN(std::string path, session.Path(kPods, request.pod));
  LogReader reader(session, std::move(path), request.container, line, stop);
  return request.follow ? reader.Follow() : reader.ReadToEnd().status;
}

}  // namespace podring::k8s
