#include "k8s/api/client.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <optional>

#include "k8s/api/watch.h"
#include "tests/k8s/api/scripted_server.h"
#include "tests/k8s/api/support.h"

namespace podring::k8s {
namespace {

using Code = absl::StatusCode;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Json Pod(const std::string& name, const std::string& version = "", const std::string& phase = "") {
  return {{"metadata", {{"name", name}, {"resourceVersion", version}}},
          {"spec", {{"containers", Json::array({{{"name", "main"}}})}}},
          {"status", {{"phase", phase}}}};
}

Step Ok(const Json& object) { return Step::Answer(200, object.dump()); }

Step Error(int code, const std::string& reason, const std::string& headers = "") {
  return Step::Answer(code, Json{{"reason", reason}, {"message", "said\n" + reason}}.dump(),
                      headers);
}

Step Page(const std::vector<Json>& items, const std::string& version,
          const std::string& next = "") {
  return Ok({{"items", items}, {"metadata", {{"resourceVersion", version}, {"continue", next}}}});
}

std::string Event(const std::string& type, const Json& object) {
  return Json{{"type", type}, {"object", object}}.dump() + "\n";
}

class ClientTest : public HomeTest {
 protected:
  void Start(std::vector<Step> script, Access access = {},
             absl::Duration patience = absl::Seconds(20)) {
    client_.reset();
    access.server = server_.emplace(std::move(script)).url();
    client_ = Client::Create(access, patience).value();
  }

  // Notes each snapshot, and stops at `last`.
  auto NoteUntil(const std::string& last) {
    return [this, last](const Snapshot& pods) {
      std::string& text = seen_.emplace_back();
      for (const auto& [name, pod] : pods) text += name + TextAt(pod, {"status", "phase"});
      if (text == last) stop_.request_stop();
    };
  }

  absl::Status Watch(const std::string& last) {
    return client_->Watch(kPods, {}, NoteUntil(last), stop_.get_token());
  }

  absl::Status ReadLog(bool follow, const std::string& container = "main") {
    return client_->ReadLog({"a", container, follow},
                            [&](std::string_view line) { seen_.emplace_back(line); }, {});
  }

  std::optional<ScriptedServer> server_;
  std::unique_ptr<Client> client_;
  std::stop_source stop_;
  std::vector<std::string> seen_;
  const absl::Time start_ = absl::Now();
};

TEST_F(ClientTest, CreatesManyPodsOverOneConnectionAndPastAnyProxy) {
  const ScriptedServer proxy({});
  setenv("http_proxy", proxy.url().c_str(), 1);
  Start(std::vector(200, Ok(Pod("a"))));
  for (int i = 0; i < 200; ++i) EXPECT_TRUE(client_->Create(kPods, Pod("a"), {}).ok());
  unsetenv("http_proxy");
  EXPECT_EQ(server_->connections(), 1);
  EXPECT_EQ(proxy.connections(), 0);
  EXPECT_THAT(server_->requests().back(),
              AllOf(StartsWith("POST /api/v1/namespaces/default/pods?fieldValidation=Strict "),
                    HasSubstr("User-Agent: podring/" PODRING_VERSION)));
}

TEST_F(ClientTest, UsesTheKubeconfigsProxy) {
  const ScriptedServer proxy({Ok(Pod("a"))});
  Write(".kube/config",
        "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n"
        "clusters: [{name: a, cluster: {server: a.example, proxy-url: '" +
            proxy.url() + "'}}]");
  Start({});
  EXPECT_TRUE(client_->Get(kPods, "a", {}).ok());
  EXPECT_THAT(proxy.requests(), ElementsAre(StartsWith("GET " + server_->url())));
}

TEST_F(ClientTest, ACreationWhoseReplyIsLostFindsItsPod) {
  const Step taken = Error(409, "AlreadyExists");
  const Step stored = Ok(Pod("a", "7"));
  const std::vector<Step> scripts[] = {{Step::HangUp(), taken, stored},
                                       {Error(504, "Timeout"), taken, stored},
                                       {Step::HangUp(), Error(403, "Quota"), stored}};
  for (const std::vector<Step>& script : scripts) {
    Start(script);
    EXPECT_EQ(client_->Create(kPods, Pod("a"), {}).value(), Pod("a", "7"));
    const std::vector<std::string> requests = server_->requests();
    EXPECT_THAT(requests, ElementsAre(StartsWith("POST"), requests[0], StartsWith("GET")));
  }
  // On a kept connection it is libcurl that sends again.
  Start({stored, Step::HangUp(), taken, stored});
  ASSERT_TRUE(client_->Get(kPods, "a", {}).ok());
  EXPECT_EQ(client_->Create(kPods, Pod("a"), {}).value(), Pod("a", "7"));

  Start({Step::HangUp(), taken, Error(403, "Forbidden")});
  EXPECT_EQ(client_->Create(kSecrets, Pod("a"), {}).value(), Pod("a"));
}

TEST_F(ClientTest, ANameThatWasTakenBeforeIsAnError) {
  Start({Error(429, "Busy"), Error(409, "Conflict"), Error(409, "AlreadyExists")});
  EXPECT_THAT(client_->Create(kPods, Pod("a"), {}).status(), Fails(Code::kAlreadyExists, "said"));
}

TEST_F(ClientTest, WaitsAsLongAsItIsAsked) {
  Start({Error(429, "Busy", "Retry-After: 1\r\n"), Ok(Pod("a"))});
  EXPECT_TRUE(client_->Get(kPods, "a", {}).ok());
  EXPECT_GE(absl::Now() - start_, absl::Seconds(1));
}

TEST_F(ClientTest, GivesUpWhenItsPatienceEnds) {
  Start(std::vector(50, Error(503, "Away")), {}, absl::Milliseconds(200));
  EXPECT_THAT(client_->Get(kPods, "a", {}).status(), Fails(Code::kUnavailable, "said Away"));
  EXPECT_LT(server_->requests().size(), 10);
  Start({Step::Silence()}, {}, absl::Milliseconds(200));
  EXPECT_THAT(client_->Get(kPods, "a", {}).status(), Fails(Code::kUnavailable, "no answer"));
}

TEST_F(ClientTest, LastingErrorsAreNotRetried) {
  const std::pair<Step, Code> cases[] = {{Error(401, "A"), Code::kUnauthenticated},
                                         {Error(403, "A"), Code::kPermissionDenied},
                                         {Error(404, "A"), Code::kNotFound},
                                         {Error(422, "A"), Code::kInvalidArgument}};
  for (const auto& [step, code] : cases) {
    Start({Ok(Pod("a")), step});
    ASSERT_TRUE(client_->Get(kPods, "a", {}).ok());
    EXPECT_THAT(client_->Get(kPods, "a", {}).status(), Fails(code, "said A"));
  }
  Start({Step::Answer(200, "<html>")});
  EXPECT_THAT(client_->Get(kPods, "a", {}).status(), Refused("JSON"));
  Start({Step::Answer(200, std::string(65 << 20, ' '))});
  EXPECT_THAT(client_->Get(kPods, "a", {}).status(), Fails(Code::kResourceExhausted, "64 MiB"));
}

TEST_F(ClientTest, RidesOutTheDenialsOfAServerThatIsStarting) {
  Start({{Ok(Pod("a")).pieces, true}, Error(401, "A"), Error(403, "A"), Ok(Pod("a"))});
  ASSERT_TRUE(client_->Get(kPods, "a", {}).ok());
  EXPECT_TRUE(client_->Get(kPods, "a", {}).ok());
}

TEST_F(ClientTest, A401BringsTheRotatedToken) {
  Start({Error(401, "A"), Ok(Pod("a"))}, {.token_file = Write("token", "old\n")});
  Write("token", "new\n");
  EXPECT_TRUE(client_->Get(kPods, "a", {}).ok());
  EXPECT_THAT(server_->requests(),
              ElementsAre(HasSubstr("Bearer old\r\n"), HasSubstr("Bearer new\r\n")));
}

TEST_F(ClientTest, FirstContactGivesTheAddressOrFailsSoon) {
  Start({Error(403, "Forbidden")});
  EXPECT_EQ(client_->LocalAddress({}).value(), "127.0.0.1");
  server_.reset();
  EXPECT_THAT(client_->LocalAddress({}).status(), Fails(Code::kUnavailable, client_->server()));
  EXPECT_LT(absl::Now() - start_, absl::Seconds(10));
}

TEST_F(ClientTest, AStopInterruptsATransferAndAPause) {
  for (const Step& step : {Step::Silence(), Error(429, "Busy", "Retry-After: 15\r\n")}) {
    Start({step});
    std::jthread caller([&](const std::stop_token& stop) {
      EXPECT_TRUE(absl::IsCancelled(client_->Get(kPods, "a", stop).status()));
    });
    while (server_->requests().empty()) absl::SleepFor(absl::Milliseconds(1));
    absl::SleepFor(absl::Milliseconds(20));
  }
  EXPECT_LT(absl::Now() - start_, absl::Seconds(5));
}

TEST_F(ClientTest, NamesAndSelectorsStayText) {
  Start({Error(404, "NotFound"), Page({}, "1"), Ok({{"status", {{"allowed", true}}}})});
  EXPECT_TRUE(client_->Delete(kJobs, "a b?c", {}).ok());
  EXPECT_TRUE(client_->List(kPods, {.labels = "a=b&c"}, {}).ok());
  EXPECT_TRUE(client_->Allowed("get", {.plural = "pods/log"}, {}).value());
  for (const char* name : {"", "..", "a/log"}) {
    EXPECT_THAT(client_->Delete(kPods, name, {}), Refused("cannot be a name"));
  }
  EXPECT_THAT(client_->MergePatch(kPods, "a", "\xFF", {}), Refused("UTF-8"));
  EXPECT_THAT(
      server_->requests(),
      ElementsAre(AllOf(StartsWith("DELETE /apis/batch/v1/namespaces/default/jobs/a%20b%3Fc "),
                        HasSubstr("Background")),
                  HasSubstr("labelSelector=a%3Db%26c"),
                  HasSubstr(R"("resource":"pods","subresource":"log")")));
}

TEST_F(ClientTest, ListsAllPagesAndStartsOverWhenTheyExpire) {
  Start({Page({Pod("old")}, "1", "t"), Error(410, "Expired"), Page({Pod("a")}, "2", "u+"),
         Page({Pod("b")}, "2")});
  EXPECT_THAT(client_->List(kPods, {}, {}).value(), ElementsAre(Pod("a"), Pod("b")));
  EXPECT_THAT(server_->requests(), ElementsAre(Not(HasSubstr("continue")), HasSubstr("continue=t&"),
                                               Not(HasSubstr("continue")), HasSubstr("=u%2B&")));
}

TEST_F(ClientTest, AWatchJoinsEventsThatAreSplitAcrossChunks) {
  const std::string events = Event("ADDED", Pod("b", "2")) +
                             Event("MODIFIED", Pod("b", "3", "Running")) +
                             Event("DELETED", Pod("a", "4"));
  for (const size_t size : {7, 100, 200, 1000}) {
    std::vector<std::string> chunks;
    for (size_t at = 0; at < events.size(); at += size) chunks.push_back(events.substr(at, size));
    Start({Page({Pod("a")}, "1"), Step::Open(chunks)});
    stop_ = {};
    EXPECT_TRUE(absl::IsCancelled(Watch("bRunning")));
    EXPECT_THAT(std::exchange(seen_, {}), ElementsAre("a", "ab", "abRunning", "bRunning"));
    EXPECT_EQ(server_->requests().size(), 2);
  }
}

TEST_F(ClientTest, AWatchResumesThroughARestartAndListsWhatItMissed) {
  Start({Page({Pod("a"), Pod("b")}, "1"), Step::Ended({Event("BOOKMARK", Pod("", "5"))}),
         Step::Broken({Event("MODIFIED", Pod("a", "6", "Running")), "{\"type"}), Error(503, "Away"),
         Error(403, "Forbidden"), Step::Ended({Event("ERROR", {{"code", 410}})}),
         Page({Pod("a", "8", "Succeeded")}, "9"), Step::Open({Event("DELETED", Pod("a", "10"))})});
  EXPECT_TRUE(absl::IsCancelled(Watch("")));
  EXPECT_THAT(seen_, ElementsAre("ab", "aRunningb", "aSucceeded", ""));
  const auto from = [](int version) { return HasSubstr(absl::StrCat("Version=", version, "&")); };
  const auto list = Not(HasSubstr("watch"));
  EXPECT_THAT(server_->requests(),
              ElementsAre(list, from(1), from(5), from(6), from(6), from(6), list, from(9)));
}

TEST_F(ClientTest, AWatchReplacesASilentConnection) {
  Start({Page({}, "1"), Step::Open({}), Step::Open({Event("ADDED", Pod("a", "2"))})});
  Session session(Configure({.server = server_->url()}).value(), absl::Seconds(20));
  EXPECT_TRUE(absl::IsCancelled(
      WatchObjects(session, kPods, {}, NoteUntil("a"), stop_.get_token(), absl::Seconds(1))));
  EXPECT_EQ(server_->connections(), 2);
}

TEST_F(ClientTest, AWatchEndsIfItIsForbiddenFromTheStartOrForGood) {
  Start({Page({}, "1"), Error(403, "Forbidden")});
  EXPECT_THAT(Watch("never"), Fails(Code::kPermissionDenied, "Forbidden"));

  std::vector<Step> revoked = {Page({}, "1"), Step::Ended({})};
  revoked.resize(50, Error(403, "Forbidden"));
  Start(revoked, {}, absl::Milliseconds(30));
  EXPECT_THAT(Watch("never"), Fails(Code::kPermissionDenied, "Forbidden"));
  EXPECT_GT(server_->requests().size(), 3);
}

std::string Line(const std::string& seconds, const std::string& text) {
  return absl::StrCat("2030-01-01T00:00:", seconds, "Z ", text, "\n");
}

TEST_F(ClientTest, AFollowedLogNeitherRepeatsNorLosesLines) {
  const std::string same = Line("15.5", "same");
  const std::string late = Line("14.9", "out of order");
  const std::string rest = same + same + late + same + Line("15.6", "") + Line("15.7", "cut short");
  Start({Error(400, "Waiting"), Ok(Pod("a", "1", "Pending")),
         Step::Broken({Line("10.0", "first"), same}), Error(401, "Starting"),
         Step::Ended({same, same, late}), Ok(Pod("a", "2", "Running")),
         Step::Ended({rest.substr(0, rest.size() - 4)}), Ok(Pod("a", "3", "Succeeded")),
         Step::Ended({rest, "2030-01-01T00:00:16.0Z no newline"})});
  EXPECT_EQ(ReadLog(true), absl::OkStatus());
  EXPECT_THAT(seen_, ElementsAre("first", "same", "same", "out of order", "same", "", "cut short",
                                 "no newline"));
  EXPECT_THAT(server_->requests().back(), HasSubstr("sinceTime=2030-01-01T00%3A00%3A14Z&"));
}

TEST_F(ClientTest, ALogResumesAfterItsFileWasRotated) {
  Start({Step::Broken({Line("10.1", "a"), Line("10.2", "b")}), Step::Ended({Line("10.3", "c")})});
  EXPECT_EQ(ReadLog(false), absl::OkStatus());
  EXPECT_THAT(seen_, ElementsAre("a", "b", "c"));
}

TEST_F(ClientTest, ALogEndsWithItsPodButAWrongNameIsAnError) {
  const Step gone = Error(404, "NotFound");
  Start({Step::Ended({Line("10.0", "a")}), gone});
  EXPECT_EQ(ReadLog(true), absl::OkStatus());
  Start({gone, gone});
  EXPECT_TRUE(absl::IsNotFound(ReadLog(true)));
  Start({Error(400, "NoSuchContainer"), Ok(Pod("a"))});
  EXPECT_THAT(ReadLog(true, "other"), Refused("NoSuchContainer"));
}

}  // namespace
}  // namespace podring::k8s
