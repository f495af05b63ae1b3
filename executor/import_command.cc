#include "executor/import_command.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/exit_codes.h"
#include "common/os/spool.h"
#include "executor/engine/torch_module.h"
#include "models/files/output_folder.h"
#include "models/files/saved_model.h"
#include "models/import/model_file.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int64_t kMaxCatalogBytes = int64_t{1} << 30;

absl::Status Import(const std::string& file, const std::string& catalog_file,
                    const std::string& output) {
  std::optional<proto::Catalog> catalog;
  if (!catalog_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string message,
                          storage::ReadFile(catalog_file, kMaxCatalogBytes));
    if (!catalog.emplace().ParseFromString(message))
      return storage::BadFile(catalog_file, "is damaged");
  }
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, MapFile(file));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<TraceAnalyzer> analyzer, MakeTraceAnalyzer());
  ABSL_ASSIGN_OR_RETURN(proto::SavedModel saved, ImportModel(bytes, catalog, *analyzer));
  ABSL_RETURN_IF_ERROR(
      storage::WriteFile(storage::Join(storage::Parent(output), kWeightsFile), saved.weights()));
  saved.clear_weights();
  return storage::WriteFile(output, SerializeSavedModel(std::move(saved)));
}

}  // namespace

int RunImport(std::vector<std::string> arguments) {
  std::string file;
  std::string catalog;
  std::string output;
  CLI::App app("Converts a PyTorch model. `podring` runs this for --model.",
               "podring-executor import");
  app.add_option("file", file, "A torch.export archive, a TorchScript file or a trace")->required();
  app.add_option("--catalog", catalog, "A file that holds the data's Catalog");
  app.add_option("--output", output, "The .podring file to write")->required();
  try {
    std::ranges::reverse(arguments);  // As CLI11 takes them.
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExecutorBadUsage;
  }
  // A model's weights pass through several buffers of their size. Pages are slow to get anew.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  const absl::Status status = Import(file, catalog, output);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  constexpr int kNeedsShape = 3;
  return absl::IsFailedPrecondition(status) && catalog.empty() ? kNeedsShape : kExecutorBadUsage;
}

int ServeImports() {
  MakeTraceAnalyzer().IgnoreError();  // Each import would report the fault.
  std::string request(8 * size_t{PATH_MAX}, '\0');
  while (true) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(STDOUT_FILENO, request.data(), request.size(), 0));
    if (size <= 0) return EXIT_SUCCESS;
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const std::vector<std::string> words = absl::StrSplit(request.substr(0, size), '\0');
      const int log = creat(words.front().c_str(), S_IRUSR | S_IWUSR);
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log, stream);
      // LibTorch takes long to unload.
      std::_Exit(RunImport({words.begin() + 1, words.end()}));
    }
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return EXIT_FAILURE;
    send(STDOUT_FILENO, &status, sizeof(status), MSG_NOSIGNAL);
  }
}

}  // namespace podring
