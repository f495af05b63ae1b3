// Turns stored images of any size, and their masks, into fields of one size.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "common/range.h"
#include "data/formats/batch.h"
#include "data/photos/image_field.h"
#include "data/photos/resample.h"

namespace podring {

// Any number of threads may use it at once. A fault in an image names its file.
class Resizer {
 public:
  // The first of the `fields` is an input. `uri` is the split's.
  Resizer(proto::Resizing resizing, std::vector<ImageField> fields, std::string uri)
      : resizing_(std::move(resizing)), fields_(std::move(fields)), uri_(std::move(uri)) {}

  const std::vector<ImageField>& fields() const { return fields_; }
  static DType DTypeOf(const ImageField& field) {
    return field.mask || field.bits == 16 ? DType::kFloat32 : DType::kUInt8;
  }

  // Some rows of a batch, as evaluation sees them.
  absl::StatusOr<Batch> Resize(const Batch& stored, Range rows) const;

  // Training takes these steps instead. First a copy of the rows, with the image fields empty.
  Batch OtherFields(const Batch& stored, Range rows) const;
  // A photo for each image field, at a scale that suits the crop, or without one, evaluation.
  absl::StatusOr<std::vector<Photo>> Decode(const Batch& stored, int64_t row,
                                            const proto::RandomCrop* crop) const;
  // Fills the image fields of a row that `into` has room for.
  absl::Status DrawAtRandom(const std::vector<Photo>& photos, const proto::RandomCrop& crop,
                            RandomKey key, Batch& into, int64_t row) const;

 private:
  absl::StatusOr<Photo> DecodeFile(const ImageField& field, std::string_view bytes,
                                   const proto::RandomCrop* crop) const;

  proto::Resizing resizing_;
  std::vector<ImageField> fields_;
  std::string uri_;
};

// A mask's classes as they are stored, in one channel. Errors are as a decoder's.
absl::StatusOr<Image> DecodeMask(std::string_view bytes);

}  // namespace podring
