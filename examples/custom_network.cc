// Defines a small residual network in C++, trains it, and then uses what it saved.
//
//   build/bin/podring-network-example datasets/fashion-mnist runs/network

#include <absl/status/status_macros.h>
#include <podring/podring.h>

#include <algorithm>
#include <iostream>
#include <span>
#include <string>

namespace {

using podring::Network;

Network::Value ConvNorm(Network& net, const std::string& name, Network::Value x, int stride) {
  x = net.Conv(name + ".conv", x, 16, {.size = 3, .stride = stride, .padding = 1}, /*bias=*/false);
  return net.BatchNorm(name + ".bn", x);
}

Network::Value SmallResNet(Network& net, Network::Value image, int classes) {
  Network::Value x = net.Relu(ConvNorm(net, "stem", image, /*stride=*/2));
  x = net.Relu(net.Add(ConvNorm(net, "block", x, /*stride=*/1), x));
  x = net.Dropout(net.MaxPool(x, {.size = 2, .stride = 2}), 0.1);
  return net.Linear("fc", x, classes);
}

absl::Status Train(podring::Context& context, const std::string& data, const std::string& output) {
  ABSL_RETURN_IF_ERROR(context.CheckOutput({.output = output}));
  ABSL_ASSIGN_OR_RETURN(
      const podring::TrainedModel model,
      context.Fit({.data = data,
                   .reading = {.validation_split = 0.1},
                   .model = "small-resnet",
                   .epochs = 3,
                   .optimizer = podring::FitOptions::Optimizer::kAdamW,
                   .learning_rate = 0.01,
                   .network = SmallResNet,
                   .schedule = {.kind = podring::ScheduleOptions::Kind::kOneCycle},
                   .selection = {.keep_best = true}}));
  std::cout << "validation accuracy " << model.summary().validation.accuracy << '\n';
  return context.Save(model, {.output = output});
}

// The output folder holds the graph, so this needs no definition.
absl::Status Use(podring::Context& context, const std::string& data, const std::string& output) {
  ABSL_ASSIGN_OR_RETURN(const podring::TrainedModel model, context.Load({.model = output}));
  ABSL_ASSIGN_OR_RETURN(const podring::Evaluation test, context.Evaluate(model, {.data = data}));
  std::cout << "test accuracy " << test.accuracy << '\n';

  ABSL_ASSIGN_OR_RETURN(const podring::Predictions all, context.Predict(model, {.data = data}));
  const std::span<const float> scores = std::span(all.values).first(all.dims.front());
  std::cout << "the first test sample is of class "
            << std::ranges::max_element(scores) - scores.begin() << '\n';
  return absl::OkStatus();
}

absl::Status TrainAndUse(const std::string& data, const std::string& output) {
  ABSL_ASSIGN_OR_RETURN(podring::Context context, podring::Context::Create({.num_executors = 2}));
  ABSL_RETURN_IF_ERROR(Train(context, data, output));
  return Use(context, data, output);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: podring-network-example DATA OUTPUT\n";
    return 2;
  }
  const absl::Status status = TrainAndUse(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
