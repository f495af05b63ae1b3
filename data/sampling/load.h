#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/shape.h"
#include "data/sampling/split.h"
#include "proto/checkpoint.pb.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace podring {

// A dataset that is ready to train or test on. Each split is in the order of its files.
struct LoadedData {
  proto::Schema schema;
  std::vector<TensorType> types;  // In which the schema's inputs and then its labels are held.
  bool widened = false;  // Whether the training split is bytes, held as floats for another's sake.
  int classes = 0;       // 0 unless labels are classes.

  // No split is null.
  std::unique_ptr<Split> train = HeldSplit({});  // Empty only with DataSpec.test_only.
  std::unique_ptr<Split> validation = HeldSplit({});
  // If the dataset has none, the samples that DataSpec.validation_split holds out.
  std::unique_ptr<Split> test = HeldSplit({});
  int64_t held_bytes = 0;
  bool resized = false;  // Whether fetching decodes and resizes images, and so takes a while.
  // Where each piece of `train` ends, if it cannot be read from the middle of one.
  std::vector<int64_t> piece_ends;

  bool ambiguous_classes = false;  // As in proto::DataInfo, like the checksums.
  std::optional<uint32_t> crc32c;
  proto::SplitChecksums train_checksums;  // Before any samples are held out.
  proto::SplitChecksums validation_checksums;
  proto::SplitChecksums test_checksums;
  std::vector<std::string> notes;  // For the log.
  std::vector<proto::WindowExample> window_examples;

  int64_t sample_bytes() const { return BytesOf(std::span(types).first(schema.inputs_size())); }
  int64_t bytes_with_labels() const { return BytesOf(types); }
};

struct LoadOptions {
  int64_t max_bytes = 0;  // The memory for the samples and the model.
  int threads = 1;
};

// More threads than cores keep the cores busy while a server answers.
int ReadingThreads(std::string_view uri, int cores);

// Reads what fits into memory, and arranges to stream the rest. Fails as OpenDataset does, and with
// INVALID_ARGUMENT for a dataset that can be neither held nor streamed.
absl::StatusOr<LoadedData> LoadData(const proto::DataSpec& spec, const LoadOptions& options);
// `dataset` was opened with `spec`.
absl::StatusOr<LoadedData> LoadData(const Dataset& dataset, const proto::DataSpec& spec,
                                    const LoadOptions& options);

}  // namespace podring
