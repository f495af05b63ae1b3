#include "k8s/api/watch.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <optional>
#include <utility>

namespace podring::k8s {
namespace {

constexpr int kPageSize = 500;

Query SelectorQuery(const Selector& selector) {
  return {{"labelSelector", selector.labels}, {"fieldSelector", selector.fields}};
}

class Watcher {
 public:
  Watcher(Session& session, Resource resource, const Selector& selector,
          absl::FunctionRef<void(const Snapshot&)> changed, const std::stop_token& stop)
      : session_(session),
        resource_(resource),
        selector_(selector),
        changed_(changed),
        stop_(stop),
        retrier_(session, absl::InfiniteDuration(), stop) {}

  absl::Status Run(absl::Duration period) {
    while (true) {
      if (version_.empty()) {
        ABSL_RETURN_IF_ERROR(List());
      }
      const Reply reply = Stream(period);
      // The server has forgotten this version, or (restored from a backup) has yet to reach it.
      if (reply.code == 410 || reply.code == 504) version_.clear();
      ABSL_RETURN_IF_ERROR(retrier_.Pause(reply));
    }
  }

 private:
  absl::Status List() {
    ABSL_ASSIGN_OR_RETURN(Listing listing, ListObjects(session_, retrier_, resource_, selector_));
    Snapshot listed;
    for (Json& item : listing.items) {
      const std::string name = TextAt(item, {"metadata", "name"});
      listed[name] = std::move(item);
    }
    version_ = listing.version;
    if (snapshot_ != listed) changed_(snapshot_.emplace(std::move(listed)));
    return absl::OkStatus();
  }

  Reply Stream(absl::Duration period) {
    Query query = SelectorQuery(selector_);
    query.insert({{"watch", "true"},
                  {"resourceVersion", version_},
                  {"allowWatchBookmarks", "true"},
                  {"timeoutSeconds", absl::StrCat(absl::ToInt64Seconds(period))}});
    const absl::Time start = absl::Now();
    Reply reply = session_.Send({.target = session_.Path(resource_) + QueryString(query),
                                 .silence = period * 1.1,
                                 .on_line = [this](std::string_view line) { return Apply(line); }},
                                stop_);
    // A stream that ends at once with nothing to show must not escape the back-off.
    if (reply.code == 200 && absl::Now() - start > absl::Seconds(1)) retrier_.Progress();
    if (reply.code == 200) retrier_.Permit();
    return reply;
  }

  // An error, usually 410, or an event that makes no sense ends the stream and asks for a new list.
  bool Apply(std::string_view line) {
    if (line.empty()) return true;
    Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    const std::string type = TextAt(event, {"type"});
    const std::string name = TextAt(event, {"object", "metadata", "name"});
    version_ = TextAt(event, {"object", "metadata", "resourceVersion"});
    if (type == "ADDED" || type == "MODIFIED") {
      (*snapshot_)[name] = std::move(event["object"]);
    } else if (type == "DELETED") {
      snapshot_->erase(name);
    } else if (type != "BOOKMARK") {
      version_.clear();
      return false;
    }
    retrier_.Progress();
    if (type != "BOOKMARK") changed_(*snapshot_);
    return true;
  }

  Session& session_;
  const Resource resource_;
  const Selector& selector_;
  const absl::FunctionRef<void(const Snapshot&)> changed_;
  const std::stop_token stop_;
  Retrier retrier_;
  std::optional<Snapshot> snapshot_;
  std::string version_;  // Of the snapshot. Empty if it has to be listed.
};

}  // namespace

absl::StatusOr<Listing> ListObjects(Session& session, Retrier& retrier, Resource resource,
                                    const Selector& selector) {
  Query query = SelectorQuery(selector);
  query["limit"] = absl::StrCat(kPageSize);
  std::string& next_page = query["continue"];
  Listing listing;
  while (true) {
    const Reply reply = retrier.Call({.target = session.Path(resource) + QueryString(query)});
    if (reply.code == 410) {  // The pages have expired.
      ABSL_RETURN_IF_ERROR(retrier.Pause(reply));
      next_page.clear();
      listing.items.clear();
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(Json page, session.Parse(reply));
    for (Json& item : page["items"]) listing.items.push_back(std::move(item));
    listing.version = TextAt(page, {"metadata", "resourceVersion"});
    next_page = TextAt(page, {"metadata", "continue"});
    if (next_page.empty()) return listing;
  }
}

absl::Status WatchObjects(Session& session, Resource resource, const Selector& selector,
                          absl::FunctionRef<void(const Snapshot&)> changed,
                          const std::stop_token& stop, absl::Duration period) {
  return Watcher(session, resource, selector, changed, stop).Run(period);
}

}  // namespace podring::k8s
