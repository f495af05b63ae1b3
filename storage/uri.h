// The text of URIs. Nothing here touches a file.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

namespace podring::storage {

// Whether it names a server, and so means the same on every machine.
bool IsRemote(std::string_view uri);

// These three ignore a final slash, and keep the options of an nfs:// URI at its end.
std::string Join(std::string_view folder, std::string_view relative_path);
std::string Parent(std::string_view uri);  // Of a root, itself.
std::string Name(std::string_view uri);    // The last part of the path.

// The same place, named without the working folder, and with a final slash.
std::string Absolute(std::string_view folder);

// "URI: COMPLAINT", on one line.
absl::Status Fault(absl::StatusCode code, std::string_view uri, std::string_view complaint);

// A Fault that is INVALID_ARGUMENT.
absl::Status BadFile(std::string_view uri, std::string_view complaint);

}  // namespace podring::storage
