#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <utility>

#include "data/dataset.h"
#include "data/prepare/tables.h"
#include "data/share.h"
#include "proto/control.pb.h"

namespace podring {

// One executor's part in `data prepare`.
class Preparer {
 public:
  using Reporter = absl::FunctionRef<void(const proto::Progress&)>;

  explicit Preparer(Share share) : share_(std::move(share)) {}

  absl::StatusOr<proto::Surveyed> Survey(const proto::DataSpec& spec, Reporter report);

  // From the very files that were surveyed.
  absl::Status WriteParts(const proto::Preparation& plan, Reporter report);

 private:
  Share share_;
  std::optional<Dataset> dataset_;
  std::unique_ptr<TablePreparer> table_;  // In its place.
};

}  // namespace podring
