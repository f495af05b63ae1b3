#include "data/sampling/feed.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <set>

#include "tests/data/loading.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

// Sample i starts with the number i, and has the label i mod 7.
class Numbered : public RandomAccessSource {
 public:
  Numbered(int64_t samples, int features)
      : RandomAccessSource(
            {.uri = "numbered",
             .columns = {{.dims = {features}, .role = Column::Role::kSamples, .bytes = true},
                         {.role = Column::Role::kLabel}},
             .samples = samples}) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& /*all*/) const override {
    if (range.contains(broken_sample)) return absl::AbortedError("numbered: broken");
    samples_read += range.size();
    const int64_t features = description().columns[0].size();
    Samples run = {.values = std::vector<uint8_t>(range.size() * features)};
    for (int64_t index = range.begin; index < range.end; ++index) {
      std::memcpy(&run.values[(index - range.begin) * features], &index, sizeof(index));
      run.labels.push_back(static_cast<int32_t>(index % 7));
    }
    return run.ToBatch();
  }

  int64_t broken_sample = -1;
  mutable std::atomic<int64_t> samples_read = 0;
};

LoadedData Streaming(const std::shared_ptr<Numbered>& source) {
  const Shape shape = ShapeOfDims(source->description().columns[0].dims);
  LoadedData data = DataOf(shape, DType::kUInt8, /*classes=*/7);
  const Fields fields = {
      .schema = data.schema,
      .selection = {{.columns = {0}}, {.columns = {1}, .type = proto::Field::CLASS}},
      .arrangements = {{.dims = data.types[0].dims}, {}}};
  data.train = StreamedSplit(Reader(source, source->description(), fields), data.types);
  return data;
}

std::vector<int64_t> NumbersOf(std::span<const Sample> samples) {
  std::vector<int64_t> numbers(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    const Batch& batch = *samples[i].batch;
    std::memcpy(&numbers[i], samples[i].values(0, batch.fields[0].size() / batch.size),
                sizeof(int64_t));
    EXPECT_EQ(batch.fields[1].as<int32_t>()[samples[i].row], numbers[i] % 7);
  }
  return numbers;
}

proto::TrainingSpec TwoEpochs(int replicas, int batch_size, bool shuffle = true) {
  proto::TrainingSpec spec;
  spec.set_replicas(replicas);
  spec.set_batch_size(batch_size);
  spec.set_epochs(2);
  spec.set_shuffle(shuffle);
  return spec;
}

void ExpectTheSamplersOrder(const LoadedData& data, const proto::TrainingSpec& spec, Range replicas,
                            int64_t max_bytes, int64_t stride = 1) {
  Feed feed(data, spec, replicas, max_bytes);
  Sampler sampler(spec, data.train->size(), data.sample_bytes());
  for (int64_t step = 0; step < feed.epoch_plan().steps(); step += stride) {
    ASSERT_THAT(feed.Seek(step), IsOk());
    for (auto replica = static_cast<int>(replicas.begin); replica < replicas.end; ++replica) {
      ASSERT_TRUE(
          std::ranges::equal(NumbersOf(feed.Slice(replica)), sampler.Samples(step, replica)))
          << "step " << step;
    }
  }
}

TEST(FeedTest, GivesTheSamplersOrderInAnyMemoryToAnyReplicas) {
  const LoadedData data = Streaming(std::make_shared<Numbered>(203, 8));
  for (const bool shuffle : {true, false}) {
    for (const Range replicas : {Range{0, 5}, Range{1, 3}, Range{4, 5}}) {
      for (const int64_t max_bytes : {0, 5'000, 1 << 30}) {
        for (const int batch_size : {3, 16}) {
          ExpectTheSamplersOrder(data, TwoEpochs(5, batch_size, shuffle), replicas, max_bytes);
        }
      }
    }
  }
  ExpectTheSamplersOrder(data, TwoEpochs(5, 3), {0, 2}, 2'000, /*stride=*/17);
}

TEST(FeedTest, ReadsOnlyItsReplicasShareOfALargeSplit) {
  const auto source = std::make_shared<Numbered>(20'011, 16 << 10);
  ExpectTheSamplersOrder(Streaming(source), TwoEpochs(4, 32), {2, 3}, 1 << 30);
  EXPECT_NEAR(source->samples_read, 2 * source->size() / 4.0, 4);
}

TEST(FeedTest, ReportsAFaultAtTheStepThatNeedsTheSample) {
  const auto source = std::make_shared<Numbered>(100, 8);
  source->broken_sample = 35;
  const LoadedData data = Streaming(source);
  Feed feed(data, TwoEpochs(1, 10, false), {0, 1}, 0);
  for (const int step : {0, 1, 2}) EXPECT_THAT(feed.Seek(step), IsOk());
  EXPECT_THAT(feed.Seek(3), FailsWith(absl::StatusCode::kAborted, "numbered", "broken"));
}

std::vector<int64_t> AllOf(const Split& split) {
  Fetched fetched;
  EXPECT_THAT(FetchAll(split, fetched), IsOk());
  return NumbersOf(fetched.samples);
}

TEST(HoldOutTest, PutsEachSampleOnOneSideInItsOrder) {
  for (const int64_t samples : {2, 10, 101}) {
    const std::shared_ptr<const Split> whole =
        Streaming(std::make_shared<Numbered>(samples, 8)).train;
    for (int64_t count = 1; count < samples; ++count) {
      const DividedSplit divided = HoldOut(whole, count);
      std::vector<int64_t> merged;
      std::ranges::merge(AllOf(*divided.kept), AllOf(*divided.held_out),
                         std::back_inserter(merged));
      EXPECT_EQ(divided.held_out->size(), count);
      EXPECT_EQ(merged, AllOf(*whole));
    }
  }
}

TEST(HoldOutTest, IsFairToLabelsThatCycleWithItsStretches) {
  const DividedSplit divided = HoldOut(Streaming(std::make_shared<Numbered>(4'900, 8)).train, 700);
  std::multiset<int64_t> labels;
  for (const int64_t number : AllOf(*divided.held_out)) labels.insert(number % 7);
  for (int label = 0; label < 7; ++label) EXPECT_NEAR(labels.count(label), 100, 35);
}

}  // namespace
}  // namespace podring
