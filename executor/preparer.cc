#include "executor/preparer.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

#include <functional>
#include <mutex>

#include "data/prepare/survey.h"
#include "data/prepare/write_parts.h"

namespace podring {
namespace {

// Sums what many threads get done, and reports it about ten times a second.
class Meter {
 public:
  explicit Meter(Preparer::Reporter report) : report_(report) {}

  void operator()(double fraction) {
    const std::scoped_lock lock(mutex_);
    unreported_.set_fraction(unreported_.fraction() + fraction);
    if (absl::Now() < next_report_) return;
    report_(unreported_);
    unreported_.Clear();
    next_report_ = absl::Now() + absl::Milliseconds(100);
  }

  Share Metering(Share share) {
    share.advance = std::ref(*this);
    return share;
  }

 private:
  Preparer::Reporter report_;
  std::mutex mutex_;
  proto::Progress unreported_;
  absl::Time next_report_;
};

}  // namespace

absl::StatusOr<proto::Surveyed> Preparer::Survey(const proto::DataSpec& spec, Reporter report) {
  Meter meter(report);
  ABSL_ASSIGN_OR_RETURN(table_, TablePreparer::Open(spec));
  if (table_ != nullptr) return table_->Survey(meter.Metering(share_));
  std::string label_column;
  ABSL_ASSIGN_OR_RETURN(Dataset dataset, OpenForPreparing(spec, label_column));
  ABSL_ASSIGN_OR_RETURN(
      proto::Surveyed surveyed,
      podring::Survey(dataset_.emplace(std::move(dataset)), meter.Metering(share_)));
  surveyed.set_label_column(label_column);
  return surveyed;
}

absl::Status Preparer::WriteParts(const proto::Preparation& plan, Reporter report) {
  Meter meter(report);
  if (table_ != nullptr) return table_->WriteParts(plan, meter.Metering(share_));
  if (!dataset_) return absl::InternalError("the driver asked for parts before a survey");
  return podring::WriteParts(*dataset_, plan, meter.Metering(share_));
}

}  // namespace podring
