#include "driver/job/network.h"

#include <absl/strings/str_cat.h>

#include "models/graph/builder.h"

namespace podring {
namespace {

Window BuilderWindow(Network::Window window) {
  return {.size = window.size, .stride = window.stride, .padding = window.padding};
}

}  // namespace

Network::Value Network::Conv(const std::string& name, Value x, int channels, Window window,
                             bool bias) {
  return Value(
      builder_.Conv(name, x.id_, channels, BuilderWindow(window), GraphBuilder::Bias{bias}));
}

Network::Value Network::Linear(const std::string& name, Value x, int features, bool bias) {
  return Value(builder_.Linear(name, x.id_, features, GraphBuilder::Bias{bias}));
}

Network::Value Network::BatchNorm(const std::string& name, Value x) {
  return Value(builder_.BatchNorm(name, x.id_));
}

Network::Value Network::Relu(Value x) { return Value(builder_.Relu(x.id_)); }

Network::Value Network::MaxPool(Value x, Window window) {
  return Value(builder_.MaxPool(x.id_, BuilderWindow(window)));
}

Network::Value Network::GlobalAveragePool(Value x) {
  return Value(builder_.GlobalAveragePool(x.id_));
}

Network::Value Network::Add(Value x, Value y) { return Value(builder_.Add(x.id_, y.id_)); }

Network::Value Network::Dropout(Value x, double probability) {
  return Value(builder_.Dropout(x.id_, probability));
}

int Network::Define(const Definition& definition, int outputs) {
  return definition(*this, Value(GraphBuilder::kInput), outputs).id_;
}

absl::StatusOr<Model> NetworkBuilder::operator()(const Shape& input, int outputs) const {
  GraphBuilder builder(input);
  absl::StatusOr<Model> model = builder.Finish(Network(builder).Define(definition, outputs));
  if (model.ok()) return model;
  return absl::InvalidArgumentError(absl::StrCat(name, " cannot be built for samples of ", input,
                                                 ": ", model.status().message()));
}

}  // namespace podring
