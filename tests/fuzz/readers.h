// Runs the readers of datasets and weights on any bytes, and aborts if one breaks its contract.
#pragma once

#include <cstdint>
#include <string_view>

namespace podring::fuzz {

// An input is a Target, a byte of flags, and then the contents of a file.
enum class Target : uint8_t {
  kCsv,
  kTfRecord,
  kExample,  // Each is put into a record, so that it gets past the checksums.
  kPacked,
  kSealedPacked,  // With its checksums put right.
  kIdxImages,
  kIdxLabels,
  kNpy,
  kNpz,
  kTable,   // A CSV file with text, through its census and its encodings.
  kSeries,  // A CSV file of an id, a time and numbers, as windows.
  kTorchWeights,
  kCifar,       // The names of its classes, kExampleSeparator, and a batch.
  kImage,       // With its own mask, resized and cropped.
  kImageTable,  // A CSV file that names a.gif and b.gif.
  kOptimizerState,
  kCount,
};

inline constexpr std::string_view kExampleSeparator = "~~";

// The lowest two bits choose a label column.
inline constexpr uint8_t kGzipFlag = 4;
inline constexpr uint8_t kTwoPartsFlag = 8;

// Returns whether the file was read to its end.
bool RunReader(std::string_view input);

}  // namespace podring::fuzz
