// Making objects, in one request if they are small and otherwise in parts.
#pragma once

#include <memory>
#include <string_view>

#include "storage/storage.h"

namespace podring::storage {

class S3Service;

std::unique_ptr<Writer> MakeS3Writer(S3Service& service, std::string_view uri);

// The bytes stay on the server. Not every store can do that; see MayLackCall.
absl::Status CopyObject(S3Service& service, const Entry& from, std::string_view to);

}  // namespace podring::storage
