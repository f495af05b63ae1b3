#include "models/zoo/zoo.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <string>

#include "models/graph/builder.h"

namespace podring {
namespace {

using Bias = GraphBuilder::Bias;

constexpr Window kHalve = {.size = 2, .stride = 2};
constexpr Window kSame3x3 = {.size = 3, .padding = 1};

int LeNet(GraphBuilder& g, int classes) {
  int x = GraphBuilder::kInput;
  x = g.MaxPool(g.Relu(g.Conv("conv1", x, 6, {.size = 5})), kHalve);
  x = g.MaxPool(g.Relu(g.Conv("conv2", x, 16, {.size = 5})), kHalve);
  x = g.Relu(g.Linear("fc1", x, 120));
  x = g.Relu(g.Linear("fc2", x, 84));
  return g.Linear("fc3", x, classes);
}

int Mlp(GraphBuilder& g, int classes) {
  int x = GraphBuilder::kInput;
  x = g.Relu(g.Linear("fc1", x, 256));
  x = g.Relu(g.Linear("fc2", x, 128));
  return g.Linear("fc3", x, classes);
}

int Cnn(GraphBuilder& g, int classes) {
  int x = GraphBuilder::kInput;
  x = g.MaxPool(g.Relu(g.BatchNorm("bn1", g.Conv("conv1", x, 32, kSame3x3))), kHalve);
  x = g.MaxPool(g.Relu(g.BatchNorm("bn2", g.Conv("conv2", x, 64, kSame3x3))), kHalve);
  x = g.Dropout(g.Relu(g.Linear("fc1", x, 128)), 0.25);
  return g.Linear("fc2", x, classes);
}

int BasicBlock(GraphBuilder& g, const std::string& name, int x, int channels, int stride) {
  int shortcut = x;
  if (stride != 1) {
    shortcut = g.Conv(name + ".downsample.0", x, channels, {.stride = stride}, Bias::kNo);
    shortcut = g.BatchNorm(name + ".downsample.1", shortcut);
  }
  x = g.Conv(name + ".conv1", x, channels, {.size = 3, .stride = stride, .padding = 1}, Bias::kNo);
  x = g.Relu(g.BatchNorm(name + ".bn1", x));
  x = g.BatchNorm(name + ".bn2", g.Conv(name + ".conv2", x, channels, kSame3x3, Bias::kNo));
  return g.Relu(g.Add(x, shortcut));
}

int ResNet20(GraphBuilder& g, int classes) {
  int x = g.Conv("conv1", GraphBuilder::kInput, 16, kSame3x3, Bias::kNo);
  x = g.Relu(g.BatchNorm("bn1", x));
  for (int layer = 1; layer <= 3; ++layer) {
    for (int block = 0; block < 3; ++block) {
      const int stride = layer > 1 && block == 0 ? 2 : 1;
      x = BasicBlock(g, absl::StrCat("layer", layer, ".", block), x, 8 << layer, stride);
    }
  }
  return g.Linear("fc", g.GlobalAveragePool(x), classes);
}

struct Entry {
  std::string_view name;
  int (*build)(GraphBuilder&, int classes);
};

constexpr std::array<Entry, 4> kZoo = {{
    {.name = "lenet", .build = LeNet},
    {.name = "mlp", .build = Mlp},
    {.name = "cnn", .build = Cnn},
    {.name = "resnet20", .build = ResNet20},
}};

}  // namespace

std::vector<std::string_view> ZooNames() {
  std::vector<std::string_view> names(kZoo.size());
  std::ranges::transform(kZoo, names.begin(), &Entry::name);
  return names;
}

absl::Status CheckZooName(std::string_view name) {
  if (std::ranges::find(kZoo, name, &Entry::name) != kZoo.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no model '", name, "'; choose one of ",
                                                 absl::StrJoin(ZooNames(), ", ")));
}

absl::StatusOr<Model> ZooModel(std::string_view name, const Shape& input, int classes) {
  ABSL_RETURN_IF_ERROR(CheckZooName(name));
  GraphBuilder builder(input);
  absl::StatusOr<Model> model =
      builder.Finish(std::ranges::find(kZoo, name, &Entry::name)->build(builder, classes));
  if (model.ok()) return model;
  return absl::InvalidArgumentError(
      absl::StrCat(name, " does not fit ", input, " images (", model.status().message(),
                   "); choose another model, or pass --shape if that is not their shape"));
}

}  // namespace podring
