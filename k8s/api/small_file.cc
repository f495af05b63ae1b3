#include "k8s/api/small_file.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

namespace podring::k8s {

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  // In pieces, because a pipe such as the shell's <(command) has no size.
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 14> piece{};
  while (file && text.size() <= kMaxSmallFileBytes) {
    text.append(piece.data(), file.read(piece.data(), piece.size()).gcount());
  }
  const int error = errno;
  if (text.size() > kMaxSmallFileBytes) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": larger than 4 MiB; check the path"));
  }
  if (file.eof()) return text;
  if (error == ENOENT) {
    return absl::NotFoundError(absl::StrCat(path, ": no such file; check the path"));
  }
  return absl::InvalidArgumentError(absl::StrCat(path, ": cannot be read (",
                                                 std::generic_category().message(error),
                                                 "); check the path and its permissions"));
}

}  // namespace podring::k8s
