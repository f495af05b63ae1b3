#include "models/files/safetensors.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <iterator>
#include <random>

#include "models/files/safetensors_format.h"
#include "models/graph/builder.h"
#include "models/zoo/zoo.h"
#include "tests/data/status_matchers.h"
#include "tests/models/floats.h"

namespace podring {
namespace {

using testing::ElementsAre;
using testing::Pair;

// The fix follows a semicolon.
auto RefusedWithAFix(const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, cause, "; ");
}

std::string Fixture(const std::string& name) {
  std::ifstream file(FIXTURES "/" + name, std::ios::binary);
  EXPECT_TRUE(file.is_open()) << name;
  return {std::istreambuf_iterator<char>(file), {}};
}

// The model of the fixtures; their README has it in PyTorch.
Model TinyModel() {
  GraphBuilder g(Shape{.channels = 1, .height = 2, .width = 3});
  const int scores =
      g.Linear("fc", g.BatchNorm("bn", g.Conv("conv", GraphBuilder::kInput, 2, {.size = 2})), 3);
  return g.Finish(scores).value();
}

// The weights of the fixtures: 1, 2, 3 and so on, in state_dict order.
Weights TinyWeights(const Model& model) {
  std::vector<float> state(model.state_size());
  float next = 0;
  for (const Variable& variable : model.variables()) {
    for (int64_t i = variable.range.begin; i < variable.range.end; ++i) state[i] = ++next;
  }
  return {.state = CordOf(state), .counters = {{"bn.num_batches_tracked", 7}}};
}

std::string WithHeader(const std::string& header, size_t data_bytes = 0) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header +
         std::string(data_bytes, '\0');
}

class SafetensorsTest : public testing::Test {
 protected:
  absl::StatusOr<Weights> Parse(std::string_view bytes) const {
    return ParseSafetensors(absl::Cord(bytes), model_);
  }
  absl::StatusOr<Weights> ParseEdited() const {
    return ParseSafetensors(safetensors::Serialize(edited_), model_);
  }

  const Model model_ = TinyModel();
  const Weights weights_ = TinyWeights(model_);
  const std::string bytes_{SerializeSafetensors(model_, weights_)};
  safetensors::File edited_ = safetensors::Parse(CordOfView(bytes_)).value();
};

TEST_F(SafetensorsTest, OpensFormatVersion1AndAFileFromPyTorch) {
  for (const char* name : {"version1.safetensors", "pytorch_ddp.safetensors"}) {
    const absl::StatusOr<Weights> weights = Parse(Fixture(name));
    ASSERT_THAT(weights, IsOk()) << name;
    EXPECT_EQ(weights->state, weights_.state) << name;
    EXPECT_THAT(weights->counters, ElementsAre(Pair("bn.num_batches_tracked", 7))) << name;
  }
}

TEST_F(SafetensorsTest, WritesFormatVersion1ByteForByte) {
  EXPECT_EQ(bytes_, Fixture("version1.safetensors"));
  EXPECT_THAT(edited_.metadata,
              ElementsAre(Pair("format", "pt"), Pair("podring_format_version", "1")));
  for (const auto& [name, tensor] : edited_.tensors) {
    EXPECT_EQ(bytes_.rfind(std::string(tensor.data)) % (tensor.dtype == "I64" ? 8 : 4), 0) << name;
  }
}

TEST_F(SafetensorsTest, AnyBitsRoundTripForTheZoo) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const std::string_view name : ZooNames()) {
    const Model model = ZooModel(name, {.channels = 3, .height = 16, .width = 19}, 7).value();
    Weights weights = InitialWeights(model, 0);
    std::vector<float> state = FloatsOf(weights.state);
    for (const Variable& variable : model.variables()) {
      for (int64_t i = variable.range.begin; i < variable.range.end; ++i) {
        state[i] = std::bit_cast<float>(static_cast<uint32_t>(random()));
      }
    }
    weights.state = CordOf(state);
    for (auto& [counter, count] : weights.counters) count = std::ssize(counter) << 33;
    const Weights read = ParseSafetensors(SerializeSafetensors(model, weights), model).value();
    EXPECT_TRUE(read.state == weights.state) << name;
    EXPECT_EQ(read.counters, weights.counters) << name;
  }
}

TEST_F(SafetensorsTest, MetadataAndCountersAreOptional) {
  edited_.metadata.clear();
  ASSERT_EQ(edited_.tensors.erase("bn.num_batches_tracked"), 1);
  const absl::StatusOr<Weights> weights = ParseEdited();
  ASSERT_THAT(weights, IsOk());
  EXPECT_EQ(weights->state, weights_.state);
  EXPECT_THAT(weights->counters, ElementsAre(Pair("bn.num_batches_tracked", 0)));
}

TEST_F(SafetensorsTest, RefusesANewerFormat) {
  edited_.metadata["podring_format_version"] = "2";
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("newer podring"));
}

TEST_F(SafetensorsTest, RefusesAnotherModelsTensors) {
  edited_.tensors["line\nbreak"] = edited_.tensors["fc.bias"];
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("unexpected tensor 'line\\nbreak'"));
  safetensors::Tensor& weight = edited_.tensors["fc.weight"];
  weight.data.RemoveSuffix(4);
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("'fc.weight' has 44 bytes where its shape needs 48"));
  weight.dtype = "BF16";
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("'BF16'; convert it to F32"));
  weight.shape = {4, 3};
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("shape [4, 3], not [3, 4]"));
  edited_.tensors.erase("fc.weight");
  EXPECT_THAT(ParseEdited(), RefusedWithAFix("no tensor 'fc.weight'"));
}

TEST_F(SafetensorsTest, SaysWhatToDoWithTheOutputOfTorchSave) {
  using std::string_view_literals::operator""sv;
  EXPECT_THAT(Parse("PK\x03\x04\x00\x00\x08\x08\x00\x00"sv), RefusedWithAFix("save_file"));
  EXPECT_THAT(Parse("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"sv), RefusedWithAFix("save_file"));
  // A header of 0x280 bytes starts as a pickle does.
  EXPECT_THAT(safetensors::Parse(absl::Cord(WithHeader("{}" + std::string(0x27e, ' ')))), IsOk());
}

TEST_F(SafetensorsTest, RefusesMalformedHeaders) {
  std::string crowded = "{";
  for (int i = 0; i < 100'000; ++i) absl::StrAppend(&crowded, "\"", i, "\":0,");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not JSON"},
      {"{\"\xff\":0}", "not JSON"},
      {"[]", "not a JSON object"},
      {std::string(1'000'000, '['), "nested too deeply"},
      {crowded, "too many entries"},
      {R"({"a":{},"a":{}})", "repeats 'a'"},
      {R"({"__metadata__":{"a":1}})", "not all strings"},
      {R"({"a":3})", "'a' lacks"},
      {R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,0]}})", "'a' lacks"},
      {R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0]}})", "'a' lacks"},
  };
  for (const auto& [header, cause] : cases) {
    EXPECT_THAT(Parse(WithHeader(header)), RefusedWithAFix(cause));
  }
  EXPECT_THAT(Parse(std::string(16, '\xff')), RefusedWithAFix("claims a header"));
}

TEST_F(SafetensorsTest, TensorsMustCoverTheDataExactly) {
  const auto parse = [](const char* offsets, size_t data_bytes) {
    const std::string header =
        absl::StrCat(R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)",
                     R"("b":{"dtype":"F32","shape":[],"data_offsets":)", offsets, "}}");
    return safetensors::Parse(absl::Cord(WithHeader(header, data_bytes))).status();
  };
  EXPECT_THAT(parse("[4,8]", 8), IsOk());
  EXPECT_THAT(parse("[4,8]", 9), RefusedWithAFix("after its last tensor"));
  EXPECT_THAT(parse("[0,4]", 8), RefusedWithAFix("overlap"));
  EXPECT_THAT(parse("[8,12]", 12), RefusedWithAFix("gap"));
  EXPECT_THAT(parse("[8,4]", 8), RefusedWithAFix("reversed"));
  EXPECT_THAT(parse("[4,9223372036854775807]", 8), RefusedWithAFix("truncated"));
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  for (size_t size = 0; size < bytes_.size(); ++size) {
    EXPECT_THAT(Parse(bytes_.substr(0, size)), RefusedWithAFix("truncated")) << size;
  }
}

TEST_F(SafetensorsTest, AFlippedByteIsRefusedOrChangesOneValueAtMost) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 5'000; ++trial) {
    std::string bytes = bytes_;
    const size_t place = random() % bytes.size();
    bytes[place] ^= trial % 2 == 0 ? 1 << random() % 8 : 1 + random() % 255;
    const absl::StatusOr<Weights> weights = Parse(bytes);
    if (!weights.ok()) {
      EXPECT_THAT(weights, RefusedWithAFix("")) << trial;
      continue;
    }
    ASSERT_EQ(weights->state.size(), weights_.state.size());
    int changed = 0;
    const std::vector<float> before = FloatsOf(weights_.state);
    for (size_t i = 0; const float value : FloatsOf(weights->state)) {
      if (value != before[i++]) ++changed;
    }
    EXPECT_LE(changed, 1) << trial;
  }
}

}  // namespace
}  // namespace podring
