#include "data/fetch/download.h"

#include <array>

#include "data/fetch/fetch.h"
#include "storage/storage.h"
#include "tests/data/loopback_server.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using testing::IsEmpty;
using Code = absl::StatusCode;
using Responses = std::map<std::string, std::string>;

// The sums of "a" and "abc".
constexpr std::array<RemoteFile, 2> kFiles = {{
    {.name = "one", .md5 = "0cc175b9c0f1b6a831c399e269772661"},
    {.name = "two", .md5 = "900150983cd24fb0d6963f7d28e17f72"},
}};

class DownloadTest : public ScratchFolderTest {
 protected:
  DownloadTest() { setenv("no_proxy", "127.0.0.1", 1); }

  absl::Status DownloadOne(const std::string& response, const DownloadLimits& limits = {}) const {
    const LoopbackServer server(Responses{{"/one", response}});
    return DownloadFiles(server.url(), std::span(kFiles).first(1), root_, /*overwrite=*/false,
                         limits);
  }
};

TEST_F(DownloadTest, CreatesTheFolderAndFollowsRedirects) {
  const LoopbackServer server(Responses{{"/set/one", LoopbackServer::Ok("a")},
                                        {"/set/two", LoopbackServer::Redirect("/moved")},
                                        {"/moved", LoopbackServer::Ok("abc")}});
  ASSERT_THAT(DownloadFiles(server.url() + "/set/", kFiles, root_ / "x/y"), IsOk());
  EXPECT_THAT(storage::ReadFile((root_ / "x/y/one").native(), 100), IsOkAndHolds("a"));
  EXPECT_THAT(storage::ReadFile((root_ / "x/y/two").native(), 100), IsOkAndHolds("abc"));
}

TEST_F(DownloadTest, KeepsRightFilesAndReplacesOthersOnlyIfAsked) {
  Write("one", "a");
  Write("two", "ab");
  const LoopbackServer server(Responses{{"/two", LoopbackServer::Ok("abc")}});
  EXPECT_THAT(DownloadFiles(server.url(), kFiles, root_),
              FailsWith(Code::kAlreadyExists, "two", "--overwrite"));
  ASSERT_THAT(DownloadFiles(server.url(), kFiles, root_, /*overwrite=*/true), IsOk());
  EXPECT_EQ(server.requests(), 1);
  EXPECT_THAT(storage::ReadFile((root_ / "two").native(), 100), IsOkAndHolds("abc"));
}

TEST_F(DownloadTest, ABadTransferLeavesNothing) {
  const auto unavailable = [](const char* cause) {
    return FailsWith(Code::kUnavailable, "/one", cause);
  };
  EXPECT_THAT(DownloadOne(LoopbackServer::Ok("<html>")), FailsWith(Code::kDataLoss, "/one", "md5"));
  EXPECT_THAT(DownloadOne("HTTP/1.0 503 Busy\r\n\r\na"), unavailable("503"));
  EXPECT_THAT(DownloadOne("HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\na"), unavailable("bytes"));
  EXPECT_THAT(DownloadOne(LoopbackServer::Redirect("/one")), unavailable("redirects"));
  EXPECT_THAT(DownloadOne(LoopbackServer::Ok("12345"), {.max_bytes = 4}), unavailable("limit"));
  EXPECT_THAT(DownloadOne("", {.stall_timeout = std::chrono::seconds(1)}), unavailable("slow"));
  EXPECT_THAT(Names(), IsEmpty());
}

TEST_F(DownloadTest, KeepsAPasswordOutOfMessages) {
  const LoopbackServer server(Responses{});
  EXPECT_THAT(DownloadFiles("http://me:secret@" + server.host(), kFiles, root_),
              FailsWith(Code::kUnavailable, server.url() + "/one", "404"));
}

TEST_F(DownloadTest, RefusesABadMirrorOrOutputBeforeAnyRequest) {
  Write("one", "a");
  const LoopbackServer server(Responses{});
  EXPECT_THAT(DownloadFiles("file://" + root_.string(), kFiles, root_ / "copy"),
              FailsWith(Code::kInvalidArgument, "mirror", "http://"));
  EXPECT_THAT(DownloadFiles(server.url(), kFiles, root_ / "one"),
              FailsWith(Code::kInvalidArgument, "one", "folder"));
  EXPECT_EQ(server.requests(), 0);
}

TEST_F(DownloadTest, FetchHoldsAMirrorToTheMakersSums) {
  const LoopbackServer server(Responses{{"/train-images-idx3-ubyte.gz", LoopbackServer::Ok("a")}});
  EXPECT_THAT(FetchDataset({.name = "fashion-mnist", .output = root_, .mirror = server.url()}),
              FailsWith(Code::kDataLoss, "train-images", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"));
  EXPECT_THAT(FetchDataset({.name = "fashion", .output = root_, .mirror = server.url()}),
              FailsWith(Code::kInvalidArgument, "'fashion'", "fashion-mnist"));
  EXPECT_THAT(Names(), IsEmpty());
}

}  // namespace
}  // namespace podring
