#include "data/dataset.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <filesystem>
#include <new>
#include <optional>
#include <utility>

#include "data/files.h"
#include "data/idx_file.h"
#include "data/idx_folder.h"
#include "data/labels.h"

namespace podring {
namespace {

// A split whose two headers agree, and whose values are still unread.
struct SplitFiles {
  IdxFile images;
  IdxFile labels;

  Shape shape() const {
    return {.channels = 1, .height = images.dims()[1], .width = images.dims()[2]};
  }
  int64_t bytes() const { return images.data_bytes() + labels.samples() * sizeof(int32_t); }
};

absl::StatusOr<SplitFiles> OpenSplit(const IdxFolder::Pair& paths) {
  ABSL_ASSIGN_OR_RETURN(IdxFile images, IdxFile::Open(paths.images, IdxFile::Kind::kImages));
  ABSL_ASSIGN_OR_RETURN(IdxFile labels, IdxFile::Open(paths.labels, IdxFile::Kind::kLabels));
  if (images.samples() != labels.samples()) {
    return BadFile(
        paths.labels,
        absl::StrCat("has ", labels.samples(), " labels for the ", images.samples(), " images of ",
                     paths.images.filename().string(), "; take both files from the same dataset"));
  }
  return SplitFiles{.images = std::move(images), .labels = std::move(labels)};
}

absl::Status CheckHeaders(const SplitFiles& train, const std::optional<SplitFiles>& test,
                          int64_t max_bytes) {
  if (train.images.data_bytes() == 0) {
    return BadFile(train.images.path(),
                   absl::StrCat("is empty, with ", train.images.samples(), " images of ",
                                train.shape(), "; give a dataset with something to train on"));
  }
  if (test && test->shape() != train.shape()) {
    return BadFile(test->images.path(),
                   absl::StrCat("has images of ", test->shape(), ", but the training images are ",
                                train.shape(), "; take both splits from the same dataset"));
  }
  if (const int64_t bytes = train.bytes() + (test ? test->bytes() : 0); bytes > max_bytes) {
    const SplitFiles& larger = test && test->bytes() > train.bytes() ? *test : train;
    return BadFile(larger.images.path(),
                   absl::StrCat("the dataset needs ", bytes, " bytes of memory, past the limit of ",
                                max_bytes, "; raise --executor-memory or use fewer samples"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> Read(const IdxFolder& folder, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(SplitFiles train, OpenSplit(folder.train));
  std::optional<SplitFiles> test;
  if (folder.test) {
    ABSL_ASSIGN_OR_RETURN(test, OpenSplit(*folder.test));
  }
  ABSL_RETURN_IF_ERROR(CheckHeaders(train, test, max_bytes));

  // The training images come last, so that a fault elsewhere is reported without waiting for them.
  Dataset dataset{.shape = train.shape()};
  ABSL_ASSIGN_OR_RETURN(dataset.train.labels, train.labels.ReadIntegers());
  const absl::StatusOr<int> classes = CountClasses(dataset.train.labels);
  if (!classes.ok()) return BadFile(train.labels.path(), classes.status().message());
  dataset.classes = *classes;
  if (test) {
    ABSL_ASSIGN_OR_RETURN(dataset.test.labels, test->labels.ReadIntegers());
    if (const absl::Status fault = CheckLabels(dataset.test.labels, *classes); !fault.ok()) {
      return BadFile(test->labels.path(), fault.message());
    }
    ABSL_ASSIGN_OR_RETURN(dataset.test.pixels, test->images.ReadBytes());
  }
  ABSL_ASSIGN_OR_RETURN(dataset.train.pixels, train.images.ReadBytes());
  return dataset;
}

}  // namespace

absl::StatusOr<Dataset> LoadDataset(const std::string& uri, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path root, LocalPath(uri));
  ABSL_ASSIGN_OR_RETURN(const IdxFolder folder, FindIdxFolder(root));
  if (max_bytes == 0) max_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  try {
    return Read(folder, max_bytes);
  } catch (const std::bad_alloc&) {
    return BadFile(folder.train.images,
                   "the dataset does not fit in memory; allow more memory or use fewer samples");
  }
}

}  // namespace podring
