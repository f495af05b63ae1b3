#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/random.h"
#include "common/shape.h"
#include "data/sampling/split.h"
#include "data/transforms/augmentation.h"
#include "data/transforms/normalization.h"
#include "proto/job.pb.h"

namespace podring {

// Turns samples into the floats that a model gets. It rounds as torchvision's ToTensor and
// Normalize do, in any instruction set. Any number of threads may gather at once.
class Batcher {
 public:
  // `resolved` is from ResolveNormalization, and `augmentation` has passed CheckAugmentation.
  // `label_map` is from MapOfLabels.
  Batcher(const Shape& shape, ValueType type, const proto::Normalization& resolved,
          const proto::Augmentation& augmentation, std::optional<ImageMap> label_map = {});

  // Fills `batch` as [sample][channel][y][x], and allocates nothing. Sample i is augmented with
  // draws from key->Child(i), or not at all if there is no key.
  void Gather(std::span<const Sample> samples, std::optional<RandomKey> key, float* batch) const;

  // If the labels are maps, moves those of a batch as Gather moves their images under `key`.
  void MoveLabels(RandomKey key, std::span<float> labels) const;

 private:
  enum class Method : uint8_t { kCopy, kPixels, kAllAlike, kByChannel };

  void Normalize(const uint8_t* values, float* into) const;

  Shape shape_;
  ValueType type_;
  proto::Augmentation augmentation_;
  std::optional<ImageMap> label_map_;
  Method method_ = Method::kByChannel;
  float divisor_;
  // By channel.
  std::vector<float> mean_;
  std::vector<float> std_;
  std::vector<float> black_;
};

}  // namespace podring
