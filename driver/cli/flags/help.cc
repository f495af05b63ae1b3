#include "driver/cli/flags/help.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "common/text/quoted.h"
#include "common/text/spelling.h"

namespace podring {
namespace {

constexpr auto kExamples = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"podring", R"(podring data fetch fashion-mnist
podring train --data datasets/fashion-mnist --output runs/first
podring train --help)"},
    {"podring train", R"(# A model of the zoo, on two local executors
podring train --data datasets/fashion-mnist --model cnn --epochs 5 --output runs/cnn
# Your own model, resuming by itself if it is run again
podring train --data s3://bucket/images --model model.py --optimizer adamw \
  --checkpoint-dir runs/mine/checkpoints --output runs/mine
# On Kubernetes, with the data on a claim
podring train --master k8s --image registry.example/podring:1 --num-executors 8 \
  --volume claim:podring-data:/data --data /data/fashion-mnist --output runs/lenet)"},
    {"podring evaluate", R"(podring evaluate --model runs/cnn --data datasets/fashion-mnist
podring evaluate --model runs/cnn --data new.csv --output scores.json)"},
    {"podring predict", "podring predict --model runs/cnn --data images.npy --output classes.csv"},
    {"podring explain", R"(podring explain --model resnet20 --shape 3x32x32 --batch-size 128
podring explain --model model.py --data datasets/fashion-mnist)"},
    {"podring bench", R"(podring bench --data datasets/fashion-mnist --output runs/bench
podring bench --parts all-reduce --transport grpc)"},
    {"podring doctor", R"(podring doctor --master k8s --image registry.example/podring:1 \
  --volume claim:podring-data:/data)"},
    {"podring data", "podring data inspect datasets/fashion-mnist"},
    {"podring data fetch", "podring data fetch fashion-mnist --output datasets/fashion-mnist"},
    {"podring data inspect", "podring data inspect train.csv --shape 28x28 --contact-sheet a.png"},
    {"podring data prepare", "podring data prepare --input photos --output packed --format packed"},
    {"podring import", "podring import --model model.py --shape 1x28x28 --output model.podring"},
    {"podring export", "podring export --model runs/cnn --output cnn.onnx"},
    {"podring status", R"(podring status -n podring
podring status nightly --json)"},
    {"podring logs", "podring logs nightly --follow"},
    {"podring wait", "podring wait nightly --timeout 6h"},
    {"podring kill", "podring kill 'nightly*'"},
    {"podring scale", "podring scale nightly 16"},
    {"podring completion", R"(source <(podring completion bash)    # in ~/.bashrc
source <(podring completion zsh)     # in ~/.zshrc, after compinit
podring completion fish > ~/.config/fish/completions/podring.fish)"},
});

}  // namespace

NamedCommand::NamedCommand(const CLI::App& root) : app(&root), spelling(root.get_name()) {
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    absl::StrAppend(&spelling, " ", app->get_name());
  }
}

std::string HelpText(const CLI::App& root) {
  const auto found = std::ranges::find(kExamples, NamedCommand(root).spelling,
                                       &decltype(kExamples)::value_type::first);
  if (found == kExamples.end()) return root.help();
  return absl::StrCat(root.help(), "\nEXAMPLES:\n  ",
                      absl::StrReplaceAll(found->second, {{"\n", "\n  "}}), "\n");
}

std::string UnknownArgument(const CLI::App& root, const std::string& word) {
  const CLI::App& app = *NamedCommand(root).app;
  std::vector<std::string> known;
  for (const CLI::Option* flag : app.get_options()) {
    for (const std::string& name : flag->get_lnames()) known.push_back("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands(nullptr)) known.push_back(command->get_name());

  const std::string name = word.substr(0, word.find('='));
  std::string complaint = "unknown argument " + Quoted(word);
  const std::string& nearest = NearestWord(name, known);
  if (nearest == name || !IsSlipFor(name, nearest)) return complaint;
  return absl::StrCat(complaint, " (did you mean ", nearest, "?)");
}

}  // namespace podring
