#include "data/photos/resizer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "data/formats/images/codec.h"
#include "storage/uri.h"

namespace podring {
namespace {

// White is white at either depth.
void ChangeDepth(Image& image, int bits) {
  if (image.bits == bits) return;
  std::vector<uint8_t> pixels(image.pixels.size() * bits / image.bits);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = image.pixels[bits == 8 ? 2 * i : i / 2];
  image.pixels = std::move(pixels);
  image.bits = bits;
}

// A JPEG blurs the edges between black and white. In any other file, a grey is a class.
absl::Status MakeBinary(Image& mask, bool lossy) {
  for (int64_t i = 0; i < mask.size().area(); ++i) {
    const int value = mask.value(i);
    if (!lossy && value != 0 && value != 255) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "has the value %d, but the training masks are black and white; use only 0 and 255 in all "
          "masks, or number the classes from 0 in all",
          value));
    }
    mask.set_value(i, value / 128);
  }
  return absl::OkStatus();
}

Photo OfArray(const Shape& shape, const uint8_t* planes) {
  Image image = {.height = shape.height,
                 .width = shape.width,
                 .channels = shape.channels,
                 .pixels = std::vector<uint8_t>(shape.size())};
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (int64_t i = 0; i < shape.plane(); ++i)
      image.pixels[i * shape.channels + channel] = *planes++;
  }
  return {.image = std::move(image), .size = {.height = shape.height, .width = shape.width}};
}

absl::Status Draw(const ImageField& field, const Photo& photo, const View& view, Batch& into,
                  int64_t row) {
  uint8_t* bytes = into.fields[field.index].bytes.data();
  const int64_t first = row * field.shape.size();
  if (Resizer::DTypeOf(field) == DType::kUInt8)
    return DrawImage(photo, view, field.shape.channels, bytes + first);
  float* values = reinterpret_cast<float*>(bytes) + first;
  if (!field.mask) return DrawImage(photo, view, field.shape.channels, values);
  DrawMask(photo.image, view, static_cast<float>(field.padding), values);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Batch> Resizer::Resize(const Batch& stored, Range rows) const {
  Batch run = OtherFields(stored, rows);
  for (const ImageField& field : fields_) {
    run.fields[field.index].bytes.resize(run.size * field.shape.size() * SizeOf(DTypeOf(field)));
  }
  for (int64_t row = 0; row < run.size; ++row) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Photo> photos,
                          Decode(stored, rows.begin + row, nullptr));
    for (size_t i = 0; i < photos.size(); ++i) {
      ABSL_RETURN_IF_ERROR(
          Draw(fields_[i], photos[i], FixedView(resizing_, photos[i].size), run, row));
    }
  }
  return run;
}

Batch Resizer::OtherFields(const Batch& stored, Range rows) const {
  Batch run = {.size = rows.size()};
  for (int index = 0; const Values& values : stored.fields) {
    const auto image = std::ranges::find(fields_, index++, &ImageField::index);
    if (image != fields_.end()) {
      run.fields.push_back({.dtype = DTypeOf(*image)});
      continue;
    }
    const int64_t row_bytes = std::ssize(values.bytes) / stored.size;
    run.fields.push_back({.dtype = values.dtype,
                          .bytes = {values.bytes.begin() + rows.begin * row_bytes,
                                    values.bytes.begin() + rows.end * row_bytes},
                          .fractions = values.fractions});
  }
  return run;
}

absl::StatusOr<std::vector<Photo>> Resizer::Decode(const Batch& stored, int64_t row,
                                                   const proto::RandomCrop* crop) const {
  std::vector<Photo> photos;
  for (const ImageField& field : fields_) {
    const Values& values = stored.fields[field.index];
    if (field.array) {
      if (values.dtype != DType::kUInt8) {
        return storage::BadFile(uri_,
                                "has values that are not bytes, so its images cannot be resized; "
                                "store them as whole numbers from 0 to 255");
      }
      photos.push_back(OfArray(*field.array, stored.Row(field.index, row, field.array->size())));
      continue;
    }
    const EncodedImage& file = values.images[row];
    absl::StatusOr<Photo> photo = DecodeFile(field, file.bytes, crop);
    if (!photo.ok()) return file.Fault(photo.status().message());
    if (field.mask && photo->size != photos.front().size) {
      return file.Fault(
          absl::StrFormat("is %v, but its image is %v; give each mask the size "
                          "of its image, once that is upright",
                          photo->size, photos.front().size));
    }
    photos.push_back(*std::move(photo));
  }
  return photos;
}

absl::StatusOr<Photo> Resizer::DecodeFile(const ImageField& field, std::string_view bytes,
                                          const proto::RandomCrop* crop) const {
  ABSL_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
  Photo photo = {.size = header.upright()};
  if (field.mask) {
    if (header.jpeg && !field.binary) {
      return absl::InvalidArgumentError(
          "is a JPEG, which blurs the numbers of classes, and the masks are not black and white; "
          "make the masks again as PNG");
    }
    ABSL_ASSIGN_OR_RETURN(photo.image, DecodeMask(bytes));
    if (field.binary) {
      ABSL_RETURN_IF_ERROR(MakeBinary(photo.image, header.jpeg));
    }
    return photo;
  }

  const ImageSize wanted = {.height = field.shape.height, .width = field.shape.width};
  if (FixedView(resizing_, photo.size).window.size != wanted) {
    return absl::InvalidArgumentError(
        resizing_.shorter_side() == 0
            ? MixedSizes(photo.size, "each sample", wanted)
            : absl::StrFormat("is %v, and %s does not make that a sample %v; add --center-crop, or "
                              "pass --resize %dx%d",
                              photo.size, ResizingText(resizing_), wanted, wanted.height,
                              wanted.width));
  }
  if (header.jpeg) {
    photo.reduction =
        crop != nullptr ? ReductionFor(*crop, photo.size) : ReductionFor(resizing_, photo.size);
  }
  ABSL_ASSIGN_OR_RETURN(photo.image, DecodeImage(bytes, {.reduction = photo.reduction}));
  if (header.orientation.mirrors_y)
    photo.overhang.height = photo.image.height * photo.reduction - photo.size.height;
  if (header.orientation.mirrors_x)
    photo.overhang.width = photo.image.width * photo.reduction - photo.size.width;
  ChangeDepth(photo.image, field.bits);
  if (field.shape.channels == 1) TryChannels(photo.image, 1);
  if (photo.image.channels <= field.shape.channels) return photo;
  return absl::InvalidArgumentError(absl::StrFormat(
      "is in colour, but the samples are grey; convert it, or train with --shape 3x%dx%d",
      wanted.height, wanted.width));
}

absl::Status Resizer::DrawAtRandom(const std::vector<Photo>& photos, const proto::RandomCrop& crop,
                                   RandomKey key, Batch& into, int64_t row) const {
  for (size_t i = 0; i < photos.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        Draw(fields_[i], photos[i], RandomView(crop, photos[i].size, key), into, row));
  }
  return absl::OkStatus();
}

absl::StatusOr<Image> DecodeMask(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(Image mask, DecodeImage(bytes, {.indices = true}));
  TryChannels(mask, 1);
  if (mask.channels == 1) return mask;
  return absl::InvalidArgumentError(
      "is a mask of colours, which do not number their classes; save it as a grey or palette PNG "
      "with the class of each pixel");
}

}  // namespace podring
