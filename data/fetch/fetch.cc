#include "data/fetch/fetch.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <string_view>

#include "data/fetch/download.h"

namespace podring {
namespace {

// The address and the sums are from the README of github.com/zalandoresearch/fashion-mnist.
// The unpacked sums are those of Debian's copy, which is compressed differently.
constexpr std::string_view kFashionMnist = "fashion-mnist";
constexpr std::string_view kFashionMnistUrl =
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
constexpr std::array<RemoteFile, 4> kFashionMnistFiles = {{
    {.name = "train-images-idx3-ubyte.gz",
     .md5 = "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
     .unpacked_md5 = "f4a8712d7a061bf5bd6d2ca38dc4d50a"},
    {.name = "train-labels-idx1-ubyte.gz",
     .md5 = "25c81989df183df01b3e8a0aad5dffbe",
     .unpacked_md5 = "9018921c3c673c538a1fc5bad174d6f9"},
    {.name = "t10k-images-idx3-ubyte.gz",
     .md5 = "bef4ecab320f06d8554ea6380940ec79",
     .unpacked_md5 = "8181f5470baa50b63fa0f6fddb340f0a"},
    {.name = "t10k-labels-idx1-ubyte.gz",
     .md5 = "bb300cfdad3c16e7a12a480ee83cd310",
     .unpacked_md5 = "15d484375f8d13e6eb1aabb0c3f46965"},
}};

}  // namespace

absl::Status FetchDataset(const FetchOptions& options) {
  if (options.name != kFashionMnist) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no dataset '", options.name, "'; choose one of: ", kFashionMnist));
  }
  return DownloadFiles(options.mirror.empty() ? kFashionMnistUrl : options.mirror,
                       kFashionMnistFiles, options.output, options.overwrite);
}

}  // namespace podring
