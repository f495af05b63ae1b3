// A checkpoint's file, which is also the form in which a state of training travels.
// docs/recovery.md describes the format.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/os/spool.h"
#include "proto/checkpoint.pb.h"

namespace podring {

using FloatArrays = std::span<const std::span<float>>;

int64_t BytesIn(FloatArrays arrays);
uint32_t Crc32cOf(std::string_view bytes);
uint32_t Crc32cOf(FloatArrays arrays);

// Fills in the header's sizes. Its checksum must be that of the arrays. The result is a whole
// number of floats long, and a view of the arrays.
absl::Cord EncodeCheckpoint(proto::CheckpointHeader header, FloatArrays arrays);

// Copies each tensor that lies within `target` from its place in `source`, which is of the same
// size. False, and nothing is copied, unless both jobs have the same tensors.
bool CopyTensors(const proto::JobIdentity& from, const absl::Cord& source,
                 const proto::JobIdentity& to, std::span<float> target);

struct Checkpoint {
  proto::CheckpointHeader header;
  absl::Cord arrays;

  // `job` says where each tensor goes, which need not be where the writer had it. DATA_LOSS, and
  // nothing is changed, if the tensors or the arrays' sizes are not those in the header.
  // Any `stamps` are its last array.
  absl::Status CopyTo(FloatArrays targets, const proto::JobIdentity& job,
                      std::span<float> stamps = {}) const;
};

// DATA_LOSS if any byte is wrong or missing. INVALID_ARGUMENT if it is of a later format. A message
// follows the file's name.
absl::StatusOr<Checkpoint> DecodeCheckpoint(const absl::Cord& file);

// Where one job's checkpoints go.
class CheckpointStore {
 public:
  virtual ~CheckpointStore() = default;

  // Does not wait for storage. A checkpoint that is still waiting its turn is dropped before
  // `make_file` is called, so there are never more than two.
  using MakeFile = absl::FunctionRef<absl::StatusOr<absl::Cord>()>;
  virtual void Put(int64_t steps, MakeFile make_file) = 0;

  // Waits for the last Put, and tells how it went.
  virtual absl::Status Flush() = 0;

  // The newest whole file, or nothing.
  virtual absl::StatusOr<absl::Cord> Newest() = 0;
};

}  // namespace podring
