#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/own_inputs.h"
#include "proto/data.pb.h"

namespace podring {

// Writes a PNG file for each sample: "pets/cat.png" for the photo "pets/cat.jpg", or "007.png" for
// a sample that is no file. Each appears whole, and other files in the folder are left alone.
class MaskFolder {
 public:
  // `files` is from ReadColumns, with sizes. Refuses photos whose masks would have the same name,
  // and a mask that would replace an input.
  static absl::StatusOr<MaskFolder> Create(std::string uri, absl::Cord files,
                                           const OwnInputs& inputs);

  // Of each sample's photo. None if the samples are no files.
  const std::vector<proto::Shape>& photo_sizes() const { return sizes_; }
  int64_t written() const { return written_; }

  // The next of all `samples`.
  absl::Status Append(std::string_view png, int64_t samples);

 private:
  explicit MaskFolder(std::string uri) : uri_(std::move(uri)) {}

  std::string uri_;
  std::vector<std::string> masks_;  // URIs, by sample.
  std::vector<proto::Shape> sizes_;
  int64_t written_ = 0;
};

}  // namespace podring
