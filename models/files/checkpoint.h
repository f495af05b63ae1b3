// A checkpoint's file, which is also the form in which a state of training travels.
// docs/recovery.md describes the format.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "proto/checkpoint.pb.h"

namespace podring {

// Between the driver and an executor a file travels in pieces, since a message holds only 2 GiB.
inline constexpr size_t kSnapshotPieceBytes = 8 << 20;

// Calls `send` with each piece but the last, and returns that.
inline std::string_view SendLeadingPieces(std::string_view file,
                                          absl::FunctionRef<void(std::string_view)> send) {
  for (; file.size() > kSnapshotPieceBytes; file.remove_prefix(kSnapshotPieceBytes)) {
    send(file.substr(0, kSnapshotPieceBytes));
  }
  return file;
}

using FloatArrays = std::span<const std::span<float>>;

int64_t BytesIn(FloatArrays arrays);
uint32_t Crc32cOf(std::string_view bytes);
uint32_t Crc32cOf(FloatArrays arrays);

// Fills in the header's sizes. Its checksum must be that of the arrays. The result is a whole
// number of floats long.
std::string EncodeCheckpoint(proto::CheckpointHeader header, FloatArrays arrays);

// Copies each tensor that lies within `target` from its place in `source`, which is of the same
// size. False, and nothing is copied, unless both jobs have the same tensors.
bool CopyTensors(const proto::JobIdentity& from, std::string_view source,
                 const proto::JobIdentity& to, std::span<float> target);

struct Checkpoint {
  proto::CheckpointHeader header;
  std::string_view arrays;  // Within the file.

  // `job` says where each tensor goes, which need not be where the writer had it. DATA_LOSS, and
  // nothing is changed, if the tensors or the arrays' sizes are not those in the header.
  absl::Status CopyTo(FloatArrays targets, const proto::JobIdentity& job) const;
};

// DATA_LOSS if any byte is wrong or missing. INVALID_ARGUMENT if it is of a later format. A message
// follows the file's name.
absl::StatusOr<Checkpoint> DecodeCheckpoint(std::string_view file);

// Where one job's checkpoints go.
class CheckpointStore {
 public:
  virtual ~CheckpointStore() = default;

  // Does not wait for storage. A checkpoint that is still waiting its turn is dropped before
  // `make_file` is called, so there are never more than two.
  virtual void Put(int64_t steps, absl::FunctionRef<std::string()> make_file) = 0;

  // Waits for the last Put, and tells how it went.
  virtual absl::Status Flush() = 0;

  // The newest whole file, or an empty string.
  virtual absl::StatusOr<std::string> Newest() = 0;
};

}  // namespace podring
