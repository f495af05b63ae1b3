// Trains LeNet on two executors through the C++ API.
//
//   build/bin/podring-example datasets/fashion-mnist runs/example

#include <absl/status/status_macros.h>
#include <podring/podring.h>

#include <iostream>
#include <string>

namespace {

void PrintEpoch(const podring::Progress& progress) {
  if (!progress.epoch_ended) return;
  std::cout << "epoch " << progress.epoch << ": loss " << progress.epoch_loss << '\n';
}

absl::Status TrainLeNet(const std::string& data, const std::string& output) {
  ABSL_ASSIGN_OR_RETURN(podring::Context context, podring::Context::Create({.num_executors = 2}));
  ABSL_RETURN_IF_ERROR(context.CheckOutput({.output = output}));

  ABSL_ASSIGN_OR_RETURN(
      const podring::TrainedModel model,
      context.Fit({.data = data, .model = "lenet", .epochs = 3, .on_progress = PrintEpoch}));
  ABSL_ASSIGN_OR_RETURN(const podring::Evaluation test, context.Evaluate(model));
  std::cout << "test accuracy " << test.accuracy << '\n';

  return context.Save(model, {.output = output, .evaluation = test});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: podring-example DATA OUTPUT\n";
    return 2;
  }
  const absl::Status status = TrainLeNet(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
