#include "driver/watch/tensorboard.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cmath>
#include <utility>

#include "data/formats/tfrecord/framing.h"
#include "proto/event.pb.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring::watch {
namespace {

using proto::tensorboard::Event;

Event EventAt(absl::Time time, int64_t step) {
  Event event;
  event.set_wall_time(absl::ToDoubleSeconds(time - absl::UnixEpoch()));
  event.set_step(step);
  return event;
}

void AppendScalars(Event event, std::string_view split, const MetricValues& scalars,
                   std::string& records) {
  for (const auto& [name, scalar] : scalars) {
    if (!std::isfinite(scalar)) continue;
    auto& value = *event.mutable_summary()->add_value();
    value.set_tag(absl::StrCat(split, "/", name));
    value.set_simple_value(static_cast<float>(scalar));
  }
  if (event.has_summary()) tfrecord::AppendRecord(event.SerializeAsString(), records);
}

template <typename Scores>
MetricValues AllOf(const Scores& scores) {
  MetricValues all = scores.metrics;
  all.insert({{"loss", scores.loss}, {"accuracy", scores.accuracy}});
  return all;
}

}  // namespace

std::string EventEncoder::Encode(const Progress& progress, absl::Time time) {
  const Progress before = std::exchange(last_, progress);
  std::string records;
  if (before.step == 0) {
    Event first = EventAt(time, 0);
    first.set_file_version("brain.Event:2");
    tfrecord::AppendRecord(first.SerializeAsString(), records);
  }
  const Event event = EventAt(time, progress.step);
  const double rate = (progress.samples - before.samples) / (progress.seconds - before.seconds);
  AppendScalars(event, "train",
                {{"loss", progress.recent_loss},
                 {"accuracy", progress.recent_accuracy},
                 {"samples_per_second", rate}},
                records);
  if (progress.validation.samples > 0)
    AppendScalars(event, "validation", AllOf(progress.validation), records);
  return records;
}

std::string EventEncoder::Encode(const Evaluation& test, absl::Time time) const {
  std::string records;
  AppendScalars(EventAt(time, last_.step), "test", AllOf(test), records);
  return records;
}

absl::Status EventFile::Check(const std::string& folder) {
  if (!storage::Location(folder).local()) {
    return absl::InvalidArgumentError(
        "--tensorboard needs a folder on a disk or a mount; --output gets the events in any case");
  }
  const absl::Status writable = storage::CheckWritable(folder);
  if (writable.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot write to --tensorboard: ", writable.message()));
}

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const std::string& folder)
    : path_(std::filesystem::path(storage::Location(folder).path) /
            absl::StrCat("events.out.tfevents.", absl::ToUnixSeconds(absl::Now()), ".podring.",
                         getpid())) {}

void EventFile::Append(const std::string& records) {
  if (file_.fail()) return;
  if (!file_.is_open()) {
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    file_.open(path_, std::ios::binary);
  }
  if (!(file_ << records << std::flush)) {
    spdlog::warn("cannot write {}, so TensorBoard gets no more of this job", path_.string());
  }
}

}  // namespace podring::watch
