#pragma once

#include <absl/strings/ascii.h>

#include <string>

#include "proto/job.pb.h"

namespace podring {

// As users see it, such as "avx2".
inline std::string IsaName(proto::Isa isa) { return absl::AsciiStrToLower(proto::Isa_Name(isa)); }

}  // namespace podring
