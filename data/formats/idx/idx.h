// IDX, the format of MNIST.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// Looks in the listed folder, then where torchvision puts the files: FashionMNIST/raw, or else the
// only raw or NAME/raw that has any. Names are
// [PREFIX-]{train,t10k,test}-{images-idx3,labels-idx1}-ubyte[.gz] in any letter case, with dots or
// dashes. An unpacked copy is preferred, as it loads faster. Returns no sources if no file has such
// a name.
absl::StatusOr<Splits> OpenIdxFolder(const std::vector<storage::Entry>& listing,
                                     const ReadOptions& options);

// One file of images, whose labels are in the file beside it that is named likewise.
absl::StatusOr<std::unique_ptr<Source>> OpenIdx(const storage::Entry& images,
                                                const ReadOptions& options = {});

bool IsIdxName(std::string_view name);

}  // namespace podring
