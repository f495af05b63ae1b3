// Writes the samples that a job would train on, unscaled, for the tests in tests/photos/.
//
//   batch_probe JOB_SPEC_AS_JSON MAX_BYTES
//
// The first line is the DataInfo as JSON, and the second the bytes that are held. Each sample then
// has the values of its fields, as float32.
#include <absl/status/status_macros.h>
#include <google/protobuf/json/json.h>

#include <iostream>
#include <string>
#include <vector>

#include "data/sampling/feed.h"
#include "data/transforms/batcher.h"
#include "data/transforms/normalization.h"

namespace podring {
namespace {

absl::Status PrintInfo(const LoadedData& data) {
  proto::DataInfo info;
  *info.mutable_schema() = data.schema;
  info.set_train_samples(data.train->size());
  info.set_validation_samples(data.validation->size());
  info.set_test_samples(data.test->size());
  info.set_streamed(!data.train->held());
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(info, &text));
  std::cout << text << '\n' << data.held_bytes << '\n';
  return absl::OkStatus();
}

absl::Status Probe(std::string_view json, int64_t max_bytes) {
  proto::JobSpec spec;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(json, &spec));
  ABSL_ASSIGN_OR_RETURN(const LoadedData data, LoadData(spec.data(), {.max_bytes = max_bytes}));
  ABSL_RETURN_IF_ERROR(PrintInfo(data));

  std::vector<Batcher> batchers;
  for (const TensorType& type : data.types) {
    Batcher::Options options = {.field = batchers.size(), .held = type};
    if (batchers.empty()) {
      options.normalization = NoNormalization();
      options.augmentation = spec.training().augmentation();
      options.image = type.shape();
    }
    batchers.emplace_back(options);
  }
  Feed feed(data, spec.training(), {.end = 1}, max_bytes);
  const RandomKey draws(spec.training().seed(), RandomUse::kAugmentation);
  for (int64_t step = 0; step < feed.epoch_plan().steps(); ++step) {
    ABSL_RETURN_IF_ERROR(feed.Seek(step));
    for (const Sample& sample : feed.Slice(0)) {
      std::vector<float> values;
      for (size_t field = 0; field < batchers.size(); ++field) {
        const size_t begin = values.size();
        values.resize(begin + data.types[field].size());
        batchers[field].Gather({&sample, 1}, draws.Child(step).Child(sample.index), &values[begin]);
      }
      std::cout.write(reinterpret_cast<const char*>(values.data()),
                      static_cast<std::streamsize>(values.size() * sizeof(float)));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace podring

int main(int argc, char** argv) {
  if (argc != 3) return 1;
  const absl::Status status = podring::Probe(argv[1], std::stoll(argv[2]));
  if (status.ok()) return 0;
  std::cerr << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? 2 : 1;
}
