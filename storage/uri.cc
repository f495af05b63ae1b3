#include "storage/uri.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>

#include "storage/location.h"

namespace podring::storage {
namespace {

std::string OnOneLine(std::string_view text) {
  return std::ranges::any_of(text, absl::ascii_iscntrl) ? absl::Utf8SafeCEscape(text)
                                                        : std::string(text);
}

}  // namespace

Location::Location(std::string_view uri) : path(uri) {
  if (const size_t colon = uri.find("://"); colon < uri.find('/')) {
    scheme = uri.substr(0, colon);
    path.remove_prefix(colon + 3);
  }
  if (const size_t mark = path.find('?'); nfs() && mark != std::string_view::npos) {
    options = path.substr(mark);
    path.remove_suffix(options.size());
  }
  if (!local() || (scheme == "file" && path.starts_with("localhost/"))) {
    server = path.substr(0, path.find('/'));
    path.remove_prefix(server.size());
  }
  origin = uri.substr(0, uri.size() - path.size() - options.size());
  while (path.ends_with('/') && (path.size() > 1 || !local())) path.remove_suffix(1);
}

bool IsRemote(std::string_view uri) {
  const Location location(uri);
  return location.s3() || location.nfs();
}

std::string Join(std::string_view folder, std::string_view relative_path) {
  const Location location(folder);
  const bool bare = relative_path.empty() || (location.local() && location.path.empty()) ||
                    location.path.ends_with('/');
  return absl::StrCat(location.origin, location.path, bare ? "" : "/", relative_path,
                      location.options);
}

std::string Parent(std::string_view uri) {
  const Location location(uri);
  const size_t slash = location.path.rfind('/');
  std::string_view path = location.path.substr(0, slash);
  if (location.local() && slash == std::string_view::npos) path = ".";
  if (location.local() && slash == 0) path = "/";
  return absl::StrCat(location.origin, path, location.options);
}

std::string Name(std::string_view uri) {
  const std::string_view path = Location(uri).path;
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string Absolute(std::string_view folder) {
  const Location location(folder);
  if (!location.local()) return Join(folder, "");
  std::error_code ignored;
  return (std::filesystem::absolute(location.path, ignored) / "").lexically_normal();
}

absl::Status Fault(absl::StatusCode code, std::string_view uri, std::string_view complaint) {
  return {code, absl::StrCat(OnOneLine(uri), ": ", OnOneLine(complaint))};
}

absl::Status BadFile(std::string_view uri, std::string_view complaint) {
  return Fault(absl::StatusCode::kInvalidArgument, uri, complaint);
}

}  // namespace podring::storage
