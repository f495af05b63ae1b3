// Decides how a dataset's images are brought to one size, from the flags, the model and the files.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "data/formats/source.h"
#include "data/photos/image_field.h"
#include "data/photos/probe.h"
#include "proto/job.pb.h"

namespace podring {

// Its fields have no index yet. An input is nothing if it is to be read as it is stored.
class ImageChooser {
 public:
  // With `settled`, the spec's schema is another split's, and nothing is inferred anew.
  ImageChooser(const Source& source, const Description& description, const proto::DataSpec& spec,
               bool settled);

  // Whether a flag or the model asks for resizing.
  bool resizes() const;
  // Whether a label in this column is read as a mask.
  bool IsMask(int column) const;
  // Before any input is chosen. A mask should keep all of its image.
  void set_has_masks(bool has_masks) { has_masks_ = has_masks; }

  // For a column of encoded images. `shape` is from --shape, if that applies.
  absl::StatusOr<std::optional<ImageField>> ForFiles(int column, const proto::Field& wanted,
                                                     absl::Span<const int64_t> shape);
  absl::StatusOr<std::optional<ImageField>> ForArray(const Shape& stored,
                                                     const proto::Field& wanted);

  // After the input that the mask lies over. It completes the label's `field`.
  struct Mask {
    ImageField field;
    int largest = 0;  // As in ProbedMasks, unless nothing had to be inferred.
  };
  Mask ForMask(int column, const proto::Field& wanted, proto::Field& field);

  // Nothing unless some input is resized.
  const std::optional<proto::Resizing>& resizing() const { return resizing_; }
  std::vector<std::string> TakeNotes() { return std::move(notes_); }

 private:
  using Sizes = absl::FunctionRef<std::vector<ImageSize>()>;

  proto::Resizing Asked() const;
  // Of the views. `sizes` gives those of some images, at least one.
  absl::StatusOr<ImageSize> Settle(const proto::Field& wanted, Sizes sizes);
  ImageSize SettleShorterSide(const proto::Field& wanted, Sizes sizes);
  absl::Status CheckOneSize(int column) const;

  const Source& source_;
  const Description& description_;
  const proto::DataSpec& spec_;
  bool settled_;
  bool has_masks_ = false;
  std::optional<proto::Resizing> resizing_;
  ImageSize size_;  // Of the first input's views.
  std::vector<std::string> notes_;
};

}  // namespace podring
