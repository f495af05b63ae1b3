// Bytes of any size, such as a model's weights, at a small cost in memory.
//
// They are cords, so copies and slices are cheap. A large one is a view of a temporary file, and
// should be read only through the functions here, which give its pages back as they go.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace podring {

inline constexpr int64_t kPieceBytes = 4 << 20;
inline constexpr int64_t kMostUnspooledBytes = 16 << 20;

// Collects bytes in memory while they are few, and then in a file in TMPDIR that has no name.
class Spool {
 public:
  Spool() = default;
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  // A failure shows in Finish.
  void Append(std::string_view bytes);
  // Leaves the spool empty. RESOURCE_EXHAUSTED if the file could not be written.
  absl::StatusOr<absl::Cord> Finish();

 private:
  void Write(std::string_view bytes);

  std::string held_;
  int file_ = -1;
  int64_t size_ = 0;
  int error_ = 0;
};

// A view of a local file that nobody changes or truncates meanwhile.
absl::StatusOr<absl::Cord> MapFile(const std::string& path);
// The bytes must outlive the cord and its copies.
absl::Cord CordOfView(std::string_view bytes);
// A copy that shares nothing with `bytes`.
absl::StatusOr<absl::Cord> Spooled(const absl::Cord& bytes);

// Visits at most kPieceBytes at a time, and stops at the first error.
absl::Status ForEachPiece(const absl::Cord& bytes,
                          absl::FunctionRef<absl::Status(std::string_view)> visit);
// For a reader that goes its own way: gives back the pages of what it has read.
void Evict(const absl::Cord& bytes);

void CopyBytes(const absl::Cord& bytes, void* target);
uint32_t Crc32cOf(const absl::Cord& bytes);
bool SameBytes(const absl::Cord& one, const absl::Cord& other);

}  // namespace podring
