#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>

namespace podring::k8s {

// Where an API server is. Two spellings of one address compare equal.
struct ServerUrl {
  // The scheme is https unless it is given.
  static absl::StatusOr<ServerUrl> Parse(const std::string& text);

  std::string ToString() const;
  bool IsLoopback() const;
  bool operator==(const ServerUrl&) const = default;

  std::string scheme;
  std::string host;  // An IPv6 address is in brackets.
  std::string port;
  std::string prefix;  // Of every path, behind a gateway.
};

std::string UrlEscape(std::string_view text);

using Query = std::map<std::string, std::string>;

// "?KEY=VALUE&...", without the empty values.
std::string QueryString(const Query& query);

}  // namespace podring::k8s
