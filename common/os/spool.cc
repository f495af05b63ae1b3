#include "common/os/spool.h"

#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

namespace podring {
namespace {

std::string SpoolFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

// The files that cords show. Dropping the pages of any other memory would lose its contents.
class Mappings {
 public:
  static Mappings& Get() {
    static auto* mappings = new Mappings();
    return *mappings;
  }

  absl::Cord Adopt(std::string_view mapping) {
    {
      const std::scoped_lock lock(mutex_);
      starts_[mapping.data() + mapping.size()] = mapping.data();
    }
    return absl::MakeCordFromExternal(mapping, [this, mapping] {
      const std::scoped_lock lock(mutex_);
      starts_.erase(mapping.data() + mapping.size());
      munmap(const_cast<char*>(mapping.data()), mapping.size());
    });
  }

  void Evict(std::string_view bytes) {
    // A fault maps the pages around it too, some of which may have been evicted already.
    constexpr int64_t kFaultBytes = 2 << 20;
    const std::scoped_lock lock(mutex_);
    const auto found = starts_.upper_bound(bytes.data());
    if (found == starts_.end() || std::less()(bytes.data(), found->second)) return;
    const int64_t slack = (bytes.data() - found->second) % kFaultBytes;
    madvise(const_cast<char*>(bytes.data() - slack), slack + bytes.size(), MADV_DONTNEED);
  }

 private:
  std::mutex mutex_;
  std::map<const char*, const char*> starts_;  // By end.
};

}  // namespace

Spool::~Spool() {
  if (file_ >= 0) close(file_);
}

void Spool::Append(std::string_view bytes) {
  size_ += std::ssize(bytes);
  if (size_ <= kMostUnspooledBytes) return void(held_.append(bytes));
  if (file_ < 0 && error_ == 0) {
    std::string path = SpoolFolder() + "/podring-spool-XXXXXX";
    file_ = mkostemp(path.data(), O_CLOEXEC);
    file_ < 0 ? void(error_ = errno) : void(unlink(path.c_str()));
    Write(std::exchange(held_, {}));
  }
  Write(bytes);
}

void Spool::Write(std::string_view bytes) {
  while (!bytes.empty() && error_ == 0) {
    const ssize_t written = write(file_, bytes.data(), bytes.size());
    if (written >= 0) bytes.remove_prefix(written);
    if (written < 0 && errno != EINTR) error_ = errno;
  }
}

absl::StatusOr<absl::Cord> Spool::Finish() {
  const int64_t size = std::exchange(size_, 0);
  if (size <= kMostUnspooledBytes) return absl::Cord(std::exchange(held_, {}));
  int error = std::exchange(error_, 0);
  void* mapping = error != 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_SHARED, file_, 0);
  if (mapping == MAP_FAILED && error == 0) error = errno;
  if (file_ >= 0) close(std::exchange(file_, -1));
  if (error == 0) {
    return Mappings::Get().Adopt({static_cast<const char*>(mapping), static_cast<size_t>(size)});
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot keep ", size >> 20, " MiB in ", SpoolFolder(), ": ",
                   std::generic_category().message(error), "; make room there, or set TMPDIR"));
}

absl::StatusOr<absl::Cord> MapFile(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int64_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
  void* mapping = size <= 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  const int error = errno;
  if (file >= 0) close(file);
  if (size == 0) return absl::Cord();
  if (mapping == MAP_FAILED) return absl::ErrnoToStatus(error, "cannot be read");
  return Mappings::Get().Adopt({static_cast<const char*>(mapping), static_cast<size_t>(size)});
}

absl::Cord CordOfView(std::string_view bytes) {
  return absl::MakeCordFromExternal(bytes, [] {});
}

absl::StatusOr<absl::Cord> Spooled(const absl::Cord& bytes) {
  Spool spool;
  ForEachPiece(bytes, [&](std::string_view piece) {
    spool.Append(piece);
    return absl::OkStatus();
  }).IgnoreError();
  return spool.Finish();
}

absl::Status ForEachPiece(const absl::Cord& bytes,
                          absl::FunctionRef<absl::Status(std::string_view)> visit) {
  for (std::string_view chunk : bytes.Chunks()) {
    while (!chunk.empty()) {
      const std::string_view piece = chunk.substr(0, kPieceBytes);
      chunk.remove_prefix(piece.size());
      absl::Status status = visit(piece);
      Mappings::Get().Evict(piece);
      if (!status.ok()) return status;
    }
  }
  return absl::OkStatus();
}

void Evict(const absl::Cord& bytes) {
  for (const std::string_view chunk : bytes.Chunks()) Mappings::Get().Evict(chunk);
}

void CopyBytes(const absl::Cord& bytes, void* target) {
  ForEachPiece(bytes, [next = static_cast<char*>(target)](std::string_view piece) mutable {
    next = std::ranges::copy(piece, next).out;
    return absl::OkStatus();
  }).IgnoreError();
}

uint32_t Crc32cOf(const absl::Cord& bytes) {
  uint32_t crc = 0;
  ForEachPiece(bytes, [&](std::string_view piece) {
    crc = crc32c::Extend(crc, reinterpret_cast<const uint8_t*>(piece.data()), piece.size());
    return absl::OkStatus();
  }).IgnoreError();
  return crc;
}

bool SameBytes(const absl::Cord& one, const absl::Cord& other) {
  size_t offset = 0;
  const auto compare = [&](std::string_view piece) {
    const absl::Cord theirs =
        other.Subcord(std::exchange(offset, offset + piece.size()), piece.size());
    const bool same = theirs == piece;
    Evict(theirs);
    return same ? absl::OkStatus() : absl::CancelledError();
  };
  return one.size() == other.size() && ForEachPiece(one, compare).ok();
}

}  // namespace podring
