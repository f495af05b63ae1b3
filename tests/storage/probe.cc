// Lets a test use storage step by step, and disturb the server in between. Each line of input is a
// command and its arguments, parted by tabs. Each gets one line: its status, and any result.
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <iostream>

#include "common/logging.h"
#include "storage/storage.h"

namespace podring::storage {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 30;

absl::Status Run(const std::vector<std::string>& words, std::unique_ptr<Writer>& writer,
                 std::string& result) {
  const std::string& command = words.at(0);
  if (command == "commit") return writer->Commit();
  if (command == "abandon") {
    writer.reset();
    return absl::OkStatus();
  }
  const std::string& uri = words.at(1);
  if (command == "check") return CheckWritable(uri);
  if (command == "remove") return Remove(uri);
  if (command == "move") return Move(uri, words.at(2));
  if (command == "stat") {
    ABSL_ASSIGN_OR_RETURN(const Entry entry, Stat(uri));
    result = entry.folder ? " folder" : absl::StrCat(" ", entry.size);
  } else if (command == "list") {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> entries, List(uri));
    for (const Entry& entry : entries) {
      absl::StrAppend(&result, " ", entry.name(), entry.folder ? "/" : "");
    }
  } else if (command == "create") {
    ABSL_ASSIGN_OR_RETURN(writer, Create(uri));
  } else if (command == "append" || command == "copy") {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(uri, kMaxBytes));
    return command == "append" ? writer->Append(bytes) : WriteFile(words.at(2), bytes);
  } else {
    return absl::UnimplementedError(command);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace podring::storage

// NOLINTNEXTLINE(bugprone-exception-escape): a command without its arguments may end the program.
int main() {
  podring::InitLogging("probe");
  std::unique_ptr<podring::storage::Writer> writer;
  for (std::string line; std::getline(std::cin, line);) {
    std::string result;
    const absl::Status status = podring::storage::Run(absl::StrSplit(line, '\t'), writer, result);
    std::cout << status.ToString(absl::StatusToStringMode::kWithNoExtraData) << result << '\n'
              << std::flush;
  }
}
