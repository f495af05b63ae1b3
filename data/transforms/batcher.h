// Turns one field of some samples into the tensor that a model gets.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/random.h"
#include "data/sampling/load.h"
#include "data/transforms/augmentation.h"

namespace podring {

// INVALID_ARGUMENT if colour jitter is asked for, and the images have turned out not to be bytes.
absl::Status CheckJitter(const proto::Augmentation& augmentation, const LoadedData& data);

// It rounds as torchvision's ToTensor and Normalize do, in any instruction set.
class Batcher {
 public:
  struct Options {
    size_t field = 0;  // Its place in a Batch.
    TensorType held;
    DType wanted = DType::kFloat32;
    std::optional<proto::Normalization> normalization;  // From ResolveNormalization, for floats.
    proto::Augmentation augmentation;                   // It has passed CheckAugmentation.
    Shape image;                                        // Of what that augments.
    // Whether a label moves with the image and has no value for padding. Both then repeat their
    // edge.
    bool has_label_map = false;
    std::optional<ImageMap> map;  // From MapOfLabels, if this field is such a label.
    int64_t interleaved = 1;      // Above 1 if each pixel's channels are to be taken apart.
  };

  explicit Batcher(Options options);

  // Fills `batch` as [sample][value], and allocates nothing. Sample i is augmented with draws from
  // key->Child(i), or not at all if there is no key.
  void Gather(std::span<const Sample> samples, std::optional<RandomKey> key, void* batch);

 private:
  enum class Method : uint8_t { kCast, kPixels, kScale };

  void Normalize(const uint8_t* values, float* into) const;
  void GatherLabel(const uint8_t* values, std::optional<RandomKey> key, void* into);

  Options options_;
  int64_t size_;
  Method method_ = Method::kCast;
  float divisor_ = 1;
  // By channel, or one for all.
  std::vector<float> mean_;
  std::vector<float> std_;
  std::vector<float> black_;       // By the image's channel.
  std::vector<uint8_t> jittered_;  // Empty without colour jitter.
  std::vector<float> scratch_;     // For a label that is rearranged.
};

}  // namespace podring
