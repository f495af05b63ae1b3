#include "data/photos/image_chooser.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "data/formats/images/codec.h"
#include "data/photos/view.h"
#include "storage/uri.h"

namespace podring {
namespace {

// What torchvision's recipes keep of the shorter side in evaluation: 224 of 256.
constexpr double kUsualCropShare = 0.875;

ImageSize Square(int side) { return {.height = side, .width = side}; }

// Nothing if it depends on the image.
std::optional<ImageSize> SizeOfViews(const proto::Resizing& resizing) {
  if (resizing.crop_height() == 0 && resizing.height() == 0) return std::nullopt;
  return FixedView(resizing, Square(1)).window.size;
}

std::optional<Shape> ShapeOfModel(const proto::Field& wanted) {
  if (wanted.dims_size() != 3) return std::nullopt;
  return ShapeOfDims(wanted.dims());
}

ImageSize SizeOf(const Shape& shape) { return {.height = shape.height, .width = shape.width}; }

ImageSize SizeOf(const Column& column) {
  return {.height = static_cast<int>(column.dims[0]), .width = static_cast<int>(column.dims[1])};
}

void CropTo(ImageSize size, proto::Resizing& resizing) {
  resizing.set_crop_height(size.height);
  resizing.set_crop_width(size.width);
}

proto::Resizing StretchedTo(ImageSize size) {
  proto::Resizing resizing;
  resizing.set_height(size.height);
  resizing.set_width(size.width);
  return resizing;
}

}  // namespace

ImageChooser::ImageChooser(const Source& source, const Description& description,
                           const proto::DataSpec& spec, bool settled)
    : source_(source), description_(description), spec_(spec), settled_(settled) {}

bool ImageChooser::resizes() const {
  return spec_.has_resizing() || spec_.has_random_crop() || spec_.schema().has_resizing();
}

bool ImageChooser::IsMask(int column) const {
  const Column& stored = description_.columns[column];
  return stored.mask || (stored.encoded && resizes());
}

proto::Resizing ImageChooser::Asked() const {
  const proto::Resizing& saved = spec_.schema().resizing();
  const int side = spec_.random_crop().side();
  if (settled_ || (!spec_.has_resizing() && (side == 0 || SizeOfViews(saved) == Square(side))))
    return saved;
  proto::Resizing resizing = spec_.resizing();
  if (side == 0 || SizeOfViews(resizing)) return resizing;
  if (!spec_.has_resizing()) {
    if (has_masks_) return StretchedTo(Square(side));
    resizing.set_shorter_side(static_cast<int>(std::lround(side / kUsualCropShare)));
  }
  CropTo(Square(side), resizing);
  return resizing;
}

absl::StatusOr<ImageSize> ImageChooser::Settle(const proto::Field& wanted, Sizes sizes) {
  const bool first = !resizing_;
  if (first) resizing_ = Asked();
  const std::optional<ImageSize> fixed = SizeOfViews(*resizing_);
  const ImageSize size = fixed ? *fixed : first ? SettleShorterSide(wanted, sizes) : size_;
  if (const int side = spec_.random_crop().side(); side > 0 && size != Square(side)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--random-resized-crop %d trains on squares of that side, but %s would evaluate on %dx%d; "
        "give both the same size",
        side, ResizingText(*resizing_), size.height, size.width));
  }
  if (3 * size.area() > kMaxFeatures) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s makes samples of %dx%d, past the limit of %d pixels; lower it",
                        ResizingText(*resizing_), size.height, size.width, kMaxFeatures / 3));
  }
  return size_ = size;
}

// That alone gives one size only to images of one aspect ratio.
ImageSize ImageChooser::SettleShorterSide(const proto::Field& wanted, Sizes sizes) {
  const int side = resizing_->shorter_side();
  const std::optional<Shape> model = ShapeOfModel(wanted);
  if (model && (settled_ || !spec_.has_resizing())) return SizeOf(*model);
  std::vector<ImageSize> scaled = sizes();
  for (ImageSize& size : scaled) size = FixedView(*resizing_, size).window.size;
  const bool alike = std::ranges::count(scaled, scaled.front()) == std::ssize(scaled);
  const ImageSize size = model && std::min(model->height, model->width) <= side ? SizeOf(*model)
                         : alike                                                ? scaled.front()
                                                                                : Square(side);
  if (alike && size == scaled.front()) return size;
  has_masks_ ? void(resizing_ = StretchedTo(size)) : CropTo(size, *resizing_);
  notes_.push_back(
      absl::StrFormat("--resize %d alone does not make every image %dx%d, so it is "
                      "taken for %s",
                      side, size.height, size.width, ResizingText(*resizing_)));
  return size;
}

// Before a model is made for the size of the first image.
absl::Status ImageChooser::CheckOneSize(int column) const {
  if (settled_) return absl::OkStatus();
  const Column& stored = description_.columns[column];
  const std::vector<ProbedImage> probed = source_.random_access() != nullptr
                                              ? ProbeImages(source_, column)
                                              : std::vector<ProbedImage>();
  for (const ProbedImage& image : probed) {
    if (image.size != probed.front().size)
      return image.file.Fault(MixedSizes(image.size, source_.ImageName(0), probed.front().size));
  }
  if (stored.size() <= kMaxFeatures) return absl::OkStatus();
  return storage::BadFile(
      description_.uri,
      absl::StrFormat("has an image %v, past the limit of %d values in a sample; pass --resize, "
                      "such as --resize 256 --center-crop 224",
                      SizeOf(stored), kMaxFeatures));
}

absl::StatusOr<std::optional<ImageField>> ImageChooser::ForFiles(int column,
                                                                 const proto::Field& wanted,
                                                                 absl::Span<const int64_t> shape) {
  const Column& stored = description_.columns[column];
  int channels = static_cast<int>(stored.dims[2]);
  const int asked = shape.size() == 3 ? static_cast<int>(shape[0])
                                      : ShapeOfModel(wanted).value_or(Shape()).channels;
  const bool adds_colour = asked == 3 && channels == 1;
  if (asked == 3 || (asked == 1 && resizes())) channels = asked;

  if (resizes()) {
    const auto sizes = [&] {
      std::vector<ImageSize> found;
      for (const ProbedImage& image : ProbeImages(source_, column)) found.push_back(image.size);
      return found.empty() ? std::vector{SizeOf(stored)} : found;
    };
    ABSL_RETURN_IF_ERROR(Settle(wanted, sizes).status());
  } else {
    ABSL_RETURN_IF_ERROR(CheckOneSize(column));
    if (!adds_colour && !has_masks_) return std::nullopt;
    size_ = SizeOf(stored);
  }
  const Shape view = {.channels = channels, .height = size_.height, .width = size_.width};
  if (!shape.empty() && CountOf(shape) != view.size()) {
    return storage::BadFile(description_.uri,
                            absl::StrFormat("gives samples of %v, not of --shape %s; correct that",
                                            view, DimsText(shape)));
  }
  const int bits = !settled_ ? stored.image_bits : wanted.sixteen_bit() ? 16 : 8;
  return ImageField{.shape = view, .bits = bits};
}

absl::StatusOr<std::optional<ImageField>> ImageChooser::ForArray(const Shape& stored,
                                                                 const proto::Field& wanted) {
  if (!resizes()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const ImageSize size,
                        Settle(wanted, [&] { return std::vector{SizeOf(stored)}; }));
  if (FixedView(*resizing_, SizeOf(stored)).window.size != size) {
    return storage::BadFile(
        description_.uri,
        absl::StrFormat("has images of %v, which %s does not make %dx%d; pass --resize %dx%d",
                        stored, ResizingText(*resizing_), size.height, size.width, size.height,
                        size.width));
  }
  const bool adds_colour =
      stored.channels == 1 && ShapeOfModel(wanted).value_or(Shape()).channels == 3;
  return ImageField{.shape = {.channels = adds_colour ? 3 : stored.channels,
                              .height = size.height,
                              .width = size.width},
                    .array = stored};
}

ImageChooser::Mask ImageChooser::ForMask(int column, const proto::Field& wanted,
                                         proto::Field& field) {
  proto::Mask& mask = *field.mutable_mask() = wanted.mask();
  // A few test masks may well have nothing but background and ignored pixels.
  const bool known = settled_ || (spec_.test_only() && wanted.has_mask());
  const ProbedMasks probed =
      known ? ProbedMasks{.binary = mask.binary()} : ProbeMasks(source_, column);
  mask.set_binary(probed.binary);
  if (mask.binary())
    notes_.emplace_back("the masks are black and white, which are classes 0 and 1");
  field.clear_dims();
  field.add_dims(size_.height);
  field.add_dims(size_.width);
  return {.field = {.shape = {.channels = 1, .height = size_.height, .width = size_.width},
                    .mask = true,
                    .binary = mask.binary(),
                    .padding = mask.ignored()},
          .largest = probed.largest};
}

}  // namespace podring
