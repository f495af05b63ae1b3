#include "storage/nfs/address.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <utility>

#include "common/text/quoted.h"
#include "storage/location.h"
#include "storage/uri.h"

namespace podring::storage {
namespace {

bool IsPort(uint32_t number) { return number >= 1 && number <= UINT16_MAX; }

bool SetOption(std::string_view option, NfsAddress& address) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(option, absl::MaxSplits('=', 1));
  const std::string_view name = parts.first;
  uint32_t value = 0;
  if (!absl::SimpleAtoi(parts.second, &value)) return false;
  if (name == "version" && (value == 3 || value == 4)) {
    address.version = value;
  } else if (name == "nfsport" && IsPort(value)) {
    address.port = value;
  } else if (name == "mountport" && IsPort(value)) {
    address.mount_port = value;
  } else if (name == "uid") {
    address.uid = value;
  } else if (name == "gid") {
    address.gid = value;
  } else {
    return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<NfsAddress> NfsAddress::Parse(std::string_view uri) {
  const Location location(uri);
  NfsAddress address;
  std::string_view host = absl::StripSuffix(location.server, ":");  // As mount has it: HOST:/PATH.
  if (const size_t colon = host.rfind(':'); colon != host.npos && !host.ends_with(']')) {
    uint32_t port = 0;
    if (!absl::SimpleAtoi(host.substr(colon + 1), &port) || !IsPort(port)) {
      return BadFile(uri, "has no valid port; give nfs://HOST[:PORT]/PATH");
    }
    address.port = port;
    host = host.substr(0, colon);
  }
  address.host = absl::StripSuffix(absl::StripPrefix(host, "["), "]");
  if (address.host.empty()) return BadFile(uri, "names no server; give nfs://HOST[:PORT]/PATH");
  for (const std::string_view option :
       absl::StrSplit(absl::StripPrefix(location.options, "?"), '&', absl::SkipEmpty())) {
    if (!SetOption(option, address)) {
      return BadFile(uri, absl::StrCat("has the option ", Quoted(option),
                                       "; give version=3 or 4, or a number for uid, gid, nfsport "
                                       "or mountport"));
    }
  }
  return address;
}

}  // namespace podring::storage
