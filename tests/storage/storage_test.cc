// ConformanceTest holds for every back end. It works under PODRING_STORAGE_ROOT, which
// tests/storage points at real servers, or else in a local folder.
#include "storage/storage.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <zlib.h>

#include <csignal>
#include <cstring>
#include <future>
#include <random>

#include "storage/byte_stream.h"
#include "storage/nfs/address.h"
#include "storage/retry.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring::storage {
namespace {

namespace fs = std::filesystem;
using std::chrono::hours;
using std::chrono::milliseconds;

using testing::ElementsAre;
using testing::IsEmpty;
using Code = absl::StatusCode;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kNoLimit = 1024 * kMiB;

std::string Noise(size_t size, uint64_t seed = 1) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[i], &word, sizeof(word));
  }
  bytes.resize(size);
  return bytes;
}

std::span<uint8_t> Span(std::string& bytes) {
  return {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()};
}

std::string Gzipped(std::string bytes) {
  z_stream deflater{};
  deflateInit2(&deflater, 1, Z_DEFLATED, 16 + MAX_WBITS, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&deflater, bytes.size()), '\0');
  deflater.next_in = Span(bytes).data();
  deflater.avail_in = bytes.size();
  deflater.next_out = Span(packed).data();
  deflater.avail_out = packed.size();
  deflate(&deflater, Z_FINISH);
  packed.resize(deflater.total_out);
  deflateEnd(&deflater);
  return packed;
}

// In reads of random sizes, from a byte to a few MiB.
absl::StatusOr<std::string> Stream(const std::string& uri) {
  ByteStream stream = ByteStream::Open(Stat(uri).value()).value();
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  std::string bytes;
  while (true) {
    std::string piece(1 + random() % (2U << (random() % 22)), '\0');
    const absl::StatusOr<size_t> count = stream.Read(Span(piece));
    if (!count.ok()) return count.status();
    bytes.append(piece, 0, *count);
    if (*count < piece.size()) return bytes;
  }
}

// Folders end in a slash.
std::vector<std::string> NamesIn(const std::string& folder) {
  const std::vector<Entry> entries = List(folder).value();
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.push_back(entry.name() + (entry.folder ? "/" : ""));
  return names;
}

// Not IsOkAndHolds, which would print megabytes.
bool Holds(const std::string& uri, const std::string& bytes) {
  return ReadFile(uri, kNoLimit).value() == bytes;
}

void OnEightThreads(int count, const std::function<void(int)>& work) {
  constexpr int kThreads = 8;
  std::vector<std::future<void>> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      for (int i = thread; i < count; i += kThreads) work(i);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST(UriTest, JoinsAndSplits) {
  for (const auto& [parent, name, uri] : std::vector<std::array<std::string, 3>>{
           {"/", "a", "/a"},
           {"a", "b?c", "a/b?c"},
           {"file:///", "a", "file:///a"},
           {"local:///a", "b", "local:///a/b"},
           {"s3://b", "k", "s3://b/k"},
           {"s3a://b/k", "x?y", "s3a://b/k/x?y"},
           {"nfs://h:1?uid=2", "e", "nfs://h:1/e?uid=2"},
           {"nfs://h/e?version=3", "f", "nfs://h/e/f?version=3"}}) {
    EXPECT_EQ(Join(parent, name), uri);
    EXPECT_EQ(Parent(uri), parent);
    EXPECT_EQ(Name(uri), name);
  }
  EXPECT_EQ(Join("s3://b/k//", "x"), "s3://b/k/x");
  EXPECT_EQ(Name("a/b/"), "b");
  EXPECT_EQ(Parent("a"), ".");
  for (const char* root : {"/", ".", "s3://b", "nfs://h?uid=2"}) EXPECT_EQ(Parent(root), root);
}

TEST(UriTest, RefusesWhatNamesNoFile) {
  const auto refused = [](const char* text) { return FailsWith(Code::kInvalidArgument, text, ""); };
  EXPECT_THAT(Stat(""), refused("empty"));
  EXPECT_THAT(Stat("hdfs://host/a\nb"), refused("hdfs:// is not supported"));
  EXPECT_THAT(Stat("s3:///key"), refused("no bucket"));
  EXPECT_THAT(Stat("s3a://name:hush/hush@bucket/key").status().message(),
              testing::Not(testing::HasSubstr("hush")));
  EXPECT_THAT(NfsAddress::Parse("nfs:///export"), refused("no server"));
  EXPECT_THAT(NfsAddress::Parse("nfs://host:70000/export"), refused("port"));
  EXPECT_THAT(NfsAddress::Parse("nfs://host/export?version=2"), refused("'version=2'"));
}

TEST(UriTest, ParsesAnNfsServer) {
  const NfsAddress address = NfsAddress::Parse("nfs://[::1]:12/e?version=3&uid=5").value();
  EXPECT_EQ(address.host, "::1");
  EXPECT_EQ(address.port, 12);
  EXPECT_EQ(address.version, 3);
  EXPECT_EQ(address.uid, 5U);
  EXPECT_EQ(NfsAddress::Parse("nfs://[::1]/e")->port, 0);
  EXPECT_EQ(NfsAddress::Parse("nfs://host:/e")->host, "host");
}

TEST(RetrierTest, WaitsOnlyForAServerThatHasAnswered) {
  Retrier retrier("the server", "check its name",
                  {.for_first_answer = milliseconds(0), .for_return = hours(1)});
  int attempts = 0;
  const auto third_time = [&] {
    return ++attempts % 3 == 0 ? absl::OkStatus() : absl::UnavailableError("refused");
  };
  EXPECT_THAT(retrier.Run("uri", third_time), FailsWith(Code::kInternal, "refused", "its name"));
  EXPECT_EQ(attempts, 1);
  EXPECT_THAT(retrier.Run("uri", [] { return absl::NotFoundError("none"); }),
              FailsWith(Code::kNotFound, "none", ""));
  EXPECT_THAT(retrier.Run("uri", third_time), IsOk());
  EXPECT_EQ(attempts, 3);
}

TEST(RetrierTest, GivesUpOnAServerThatStaysAway) {
  Retrier retrier("the server", "", {.for_return = milliseconds(20)});
  retrier.NoteAnswer();
  EXPECT_THAT(retrier.Run("uri", [] { return absl::UnavailableError("refused"); }),
              FailsWith(Code::kInternal, "uri: the server stayed away", "refused"));
  EXPECT_FALSE(retrier.answered());
}

class ConformanceTest : public ScratchFolderTest {
 protected:
  ConformanceTest() {
    const char* const root = std::getenv("PODRING_STORAGE_ROOT");
    folder_ = Join(root != nullptr ? root : root_.native(), root_.filename().native());
  }

  std::string Uri(std::string_view path) const { return Join(folder_, path); }

  std::string Put(std::string_view path, std::string_view bytes = "x") const {
    EXPECT_THAT(WriteFile(Uri(path), bytes), IsOk());
    return Uri(path);
  }

  std::string folder_;
};

TEST_F(ConformanceTest, TellsFilesFromFoldersAndFromNothing) {
  Put("a/file", "abc");
  Put("a/empty", "");
  EXPECT_EQ(Stat(Uri("a/file"))->size, 3);
  EXPECT_TRUE(Stat(Uri("a")).value().folder);
  EXPECT_TRUE(Stat(Uri("a/")).value().folder);
  EXPECT_THAT(ReadFile(Uri("a/empty"), 0), IsOkAndHolds(""));
  EXPECT_THAT(ReadFile(Uri("a/file"), 2), FailsWith(Code::kInvalidArgument, "a/file", "limit"));
  EXPECT_THAT(ReadFile(Uri("a"), 9), FailsWith(Code::kInvalidArgument, Uri("a"), "is a folder"));
  EXPECT_THAT(List(Uri("a/file")), FailsWith(Code::kInvalidArgument, "a/file", "is a file"));
  for (const char* path : {"a/fil", "b/c", "a/file/d"}) {
    EXPECT_THAT(Stat(Uri(path)), FailsWith(Code::kNotFound, Uri(path), "no such"));
    EXPECT_THAT(List(Uri(path)), FailsWith(Code::kNotFound, Uri(path), "no such"));
  }
}

TEST_F(ConformanceTest, ANameIsNotAPrefix) {
  for (const char* path : {"run1/a", "run1/sub/b", "run10/c", "run1.txt", "_SUCCESS"}) Put(path);
  EXPECT_THAT(NamesIn(folder_), ElementsAre("_SUCCESS", "run1/", "run1.txt", "run10/"));
  EXPECT_THAT(NamesIn(Uri("run1")), ElementsAre("a", "sub/"));
  EXPECT_THAT(Remove(Uri("run1")), IsOk());
  EXPECT_THAT(Remove(Uri("run")), IsOk());
  EXPECT_THAT(Remove(Uri("_SUCCESS")), IsOk());
  EXPECT_THAT(Remove(Uri("run10/..")),
              FailsWith(Code::kInvalidArgument, "run10", "not be removed"));
  EXPECT_THAT(NamesIn(folder_), ElementsAre("run1.txt", "run10/"));
}

TEST_F(ConformanceTest, KeepsOddNames) {
  for (const std::string name :
       {" a b ", "a+b", "100%", "%41", "a&amp;<b>'\"", "k=v;#:@,$", "é日本"}) {
    const std::string uri = Put(absl::StrCat(name, "/", name), name);
    ASSERT_THAT(NamesIn(folder_), ElementsAre(name + "/"));
    ASSERT_THAT(NamesIn(Uri(name)), ElementsAre(name));
    EXPECT_THAT(Move(uri, Join(Uri(name), name + name)), IsOk());
    EXPECT_THAT(ReadFile(List(Uri(name))->at(0).uri, 99), IsOkAndHolds(name));
    EXPECT_THAT(Remove(Uri(name)), IsOk());
  }
}

TEST_F(ConformanceTest, ThreadsWriteIntoOneNewFolder) {
  constexpr int kFiles = 32;
  const auto name = [](int i) { return absl::StrFormat("part-%05d", i); };
  OnEightThreads(kFiles, [&](int i) { Put("a/b/" + name(i), name(i)); });
  const std::vector<Entry> entries = List(Uri("a/b")).value();
  ASSERT_EQ(entries.size(), kFiles);
  for (int i = 0; i < kFiles; ++i) {
    EXPECT_TRUE(Holds(entries[i].uri, name(i)));
    EXPECT_EQ(entries[i].version, Stat(entries[i].uri)->version);
  }
}

TEST_F(ConformanceTest, WritesReadsAndMovesInParts) {
  const std::string bytes = Noise(65 * kMiB + 3);
  const std::unique_ptr<Writer> writer = Create(Uri("big")).value();
  for (size_t offset = 0; offset < bytes.size(); offset += 3 * kMiB + 1) {
    ASSERT_THAT(writer->Append(std::string_view(bytes).substr(offset, 3 * kMiB + 1)), IsOk());
  }
  ASSERT_THAT(writer->Commit(), IsOk());
  ASSERT_THAT(Move(Uri("big"), Uri("moved")), IsOk());
  EXPECT_TRUE(Holds(Uri("moved"), bytes));

  const Entry file = Stat(Uri("moved")).value();
  OnEightThreads(64, [&](int seed) {
    std::mt19937 random(seed);
    std::string part(random() % (2U << (random() % 23)), '\0');
    const size_t offset = random() % (bytes.size() - part.size());
    EXPECT_THAT(ReadAt(file, offset, Span(part)), IsOk());
    EXPECT_TRUE(part == bytes.substr(offset, part.size())) << seed;
  });
  std::string part(2, '\0');
  EXPECT_THAT(ReadAt(file, file.size - 1, Span(part)),
              FailsWith(Code::kInvalidArgument, "moved", "too few"));
  EXPECT_THAT(Remove(folder_), IsOk());
}

TEST_F(ConformanceTest, ReadersSeeTheOldFileUntilCommit) {
  const std::string uri = Put("file", "old");
  const std::string bytes = Noise(16 * kMiB);  // Whole parts, with nothing left over.
  for (const bool commit : {false, true}) {
    std::unique_ptr<Writer> writer = Create(uri).value();
    ASSERT_THAT(writer->Append(bytes), IsOk());
    EXPECT_TRUE(Holds(uri, "old"));
    if (commit) {
      EXPECT_THAT(writer->Commit(), IsOk());
    }
    writer.reset();
    EXPECT_TRUE(Holds(uri, commit ? bytes : "old"));
    EXPECT_THAT(NamesIn(folder_), ElementsAre("file"));
  }
}

TEST_F(ConformanceTest, NeverReadsAnotherVersion) {
  const Entry file = Stat(Put("file", "first")).value();
  std::string part(4, '\0');
  for (const char* bytes : {"other", "f"}) {
    Put("file", bytes);
    EXPECT_THAT(ReadAt(file, 1, Span(part)), FailsWith(Code::kAborted, file.uri, "changed"));
  }
  ASSERT_THAT(Remove(file.uri), IsOk());
  EXPECT_THAT(ReadAt(file, 1, Span(part)), FailsWith(Code::kAborted, file.uri, "removed"));
}

TEST_F(ConformanceTest, MovesOverAFileAndIntoNewFolders) {
  EXPECT_THAT(Move(Put("a", "new"), Put("b", "old")), IsOk());
  EXPECT_THAT(Move(Uri("b"), Uri("b")), IsOk());
  EXPECT_THAT(Move(Uri("b"), Uri("c/d/e")), IsOk());
  EXPECT_TRUE(Holds(Uri("c/d/e"), "new"));
  EXPECT_THAT(Move(Uri("a"), Uri("c/d/e")), FailsWith(Code::kNotFound, Uri("a"), ""));
  EXPECT_THAT(NamesIn(folder_), ElementsAre("c/"));
}

TEST_F(ConformanceTest, CheckingLeavesNothing) {
  Put("file");
  EXPECT_THAT(CheckWritable(folder_), IsOk());
  EXPECT_THAT(CheckWritable(Uri("a/b")), IsOk());
  EXPECT_THAT(CheckWritable(Uri("file")), FailsWith(Code::kInvalidArgument, "file", "is a file"));
  EXPECT_THAT(NamesIn(folder_), ElementsAre("file"));
}

TEST_F(ConformanceTest, StreamsPlainAndGzippedFiles) {
  for (const size_t size : {0, 1, 65'536, 6'000'001}) {
    const std::string bytes = Noise(size);
    EXPECT_TRUE(Stream(Put("plain", bytes)).value() == bytes) << size;
    EXPECT_TRUE(Stream(Put("members", Gzipped(bytes) + Gzipped("end"))).value() == bytes + "end");
  }
}

using LocalTest = ScratchFolderTest;

TEST_F(LocalTest, ReportsDamagedGzip) {
  const std::string packed = Gzipped(Noise(999));
  std::string flipped = packed;
  flipped[500] ^= 1;
  for (const auto& [bytes, cause] :
       {std::pair(packed.substr(0, packed.size() - 1), "truncated"), std::pair(flipped, "corrupt"),
        std::pair(packed + "extra", "corrupt")}) {
    Write("file", bytes);
    EXPECT_THAT(Stream(root_ / "file"), FailsWith(Code::kInvalidArgument, "file", cause));
  }
}

TEST_F(LocalTest, NoticesAChangeInPlace) {
  Write("file", "abc");
  const Entry file = Stat(Join(root_.native(), "file")).value();
  fs::last_write_time(file.uri, fs::last_write_time(file.uri) + hours(1));
  std::string part(1, '\0');
  EXPECT_THAT(ReadAt(file, 0, Span(part)), FailsWith(Code::kAborted, "file", "changed"));
}

TEST_F(LocalTest, WritingFollowsTheUmask) {
  const mode_t previous = umask(027);
  EXPECT_THAT(WriteFile("file://" + root_.native() + "/file", "new"), IsOk());
  umask(previous);
  EXPECT_EQ(fs::status(root_ / "file").permissions(), fs::perms{0640});
}

TEST_F(LocalTest, AFailedRenameLeavesNothing) {
  fs::create_directory(root_ / "taken");
  EXPECT_THAT(WriteFile(Join(root_.native(), "taken"), "x"),
              FailsWith(Code::kInvalidArgument, "taken", "cannot be written"));
  EXPECT_THAT(Names(), ElementsAre("taken"));
}

TEST_F(LocalTest, AFailedAppendCannotBeCommitted) {
  std::unique_ptr<Writer> writer = Create(Join(root_.native(), "file")).value();
  rlimit previous{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &previous), 0);
  const rlimit tight{.rlim_cur = 4, .rlim_max = previous.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const absl::Status status = writer->Append(Noise(kMiB));
  setrlimit(RLIMIT_FSIZE, &previous);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(status, FailsWith(Code::kResourceExhausted, "file", "space"));
  EXPECT_EQ(writer->Commit(), status);
  writer.reset();
  EXPECT_THAT(Names(), IsEmpty());
}

}  // namespace
}  // namespace podring::storage
