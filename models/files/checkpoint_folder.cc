#include "models/files/checkpoint_folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "storage/storage.h"

namespace podring {
namespace {

constexpr std::string_view kCheckpointSuffix = ".checkpoint";
// Another writer may remove a file between its listing and its reading.
constexpr int kReadAttempts = 10;
// A temporary file that has not changed for this long was left by a writer that died.
constexpr absl::Duration kStrayAge = absl::Minutes(1);

struct StoredFile {
  int64_t steps = 0;
  std::string lineage;
  std::string uri;
};

std::string FileName(int64_t steps, std::string_view lineage) {
  return absl::StrFormat("step-%010d-%s%s", steps, lineage, kCheckpointSuffix);
}

// Newest first.
std::vector<StoredFile> CheckpointsAmong(const std::vector<storage::Entry>& entries) {
  std::vector<StoredFile> files;
  for (const storage::Entry& entry : entries) {
    const std::string name = entry.name();
    const std::vector<std::string> parts =
        absl::StrSplit(absl::StripSuffix(name, kCheckpointSuffix), '-');
    int64_t steps = 0;
    if (!entry.folder && parts.size() == 3 && absl::SimpleAtoi(parts[1], &steps) &&
        name == FileName(steps, parts[2])) {
      files.push_back({.steps = steps, .lineage = parts[2], .uri = entry.uri});
    }
  }
  std::ranges::sort(files, std::greater(), &StoredFile::steps);
  return files;
}

// Offers `take` the newest whole file of each lineage that `wanted` accepts. Returns warnings.
template <typename Wanted, typename Take>
absl::StatusOr<std::vector<std::string>> TryReadingNewest(const std::string& dir, Wanted wanted,
                                                          Take take) {
  std::vector<std::string> warnings;
  if (absl::IsNotFound(storage::Stat(dir).status())) return warnings;
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::List(dir));
  std::set<std::string> found;
  for (const StoredFile& stored : CheckpointsAmong(entries)) {
    if (!wanted(stored.lineage) || found.contains(stored.lineage)) continue;
    ABSL_ASSIGN_OR_RETURN(absl::Cord file, storage::ReadLargeFile(stored.uri));
    absl::StatusOr<Checkpoint> checkpoint = DecodeCheckpoint(file);
    if (absl::IsDataLoss(checkpoint.status())) {
      warnings.push_back(
          absl::StrCat("passing over ", stored.uri, ", which ", checkpoint.status().message()));
      continue;
    }
    if (!checkpoint.ok()) return storage::BadFile(stored.uri, checkpoint.status().message());
    found.insert(stored.lineage);
    take(stored.lineage, std::move(checkpoint->header), std::move(file));
  }
  return warnings;
}

template <typename Wanted, typename Take>
absl::StatusOr<std::vector<std::string>> ReadNewest(const std::string& dir, Wanted wanted,
                                                    Take take) {
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<std::vector<std::string>> warnings = TryReadingNewest(dir, wanted, take);
    const bool raced = absl::IsNotFound(warnings.status()) || absl::IsAborted(warnings.status());
    if (!raced || attempt == kReadAttempts) return warnings;
  }
}

absl::Status AboutCheckpointDir(const absl::Status& status) {
  const bool mistake = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
  return {mistake ? absl::StatusCode::kInvalidArgument : status.code(),
          absl::StrCat("cannot use the folder for checkpoints: ", status.message())};
}

}  // namespace

std::string CheckpointLineage(std::string_view name) {
  const std::vector<StoredFile> files = CheckpointsAmong({{.uri = std::string(name)}});
  return files.empty() ? "" : files.front().lineage;
}

std::string NewLineage() { return absl::StrFormat("%08x", std::random_device()()); }

absl::StatusOr<proto::Checkpoints> FindCheckpoints(const std::string& dir) {
  // A disk that is full may still hold a checkpoint to go on from.
  const absl::Status writable = storage::CheckWritable(dir);
  if (!writable.ok() && !absl::IsResourceExhausted(writable)) return AboutCheckpointDir(writable);

  std::map<std::string, proto::CheckpointHeader> headers;
  const absl::StatusOr<std::vector<std::string>> warnings = ReadNewest(
      dir, [](const std::string& /*lineage*/) { return true; },
      [&](const std::string& lineage, proto::CheckpointHeader header, const absl::Cord& /*file*/) {
        header.set_lineage(lineage);
        header.mutable_train_state()->clear_epochs();
        headers[lineage] = std::move(header);
      });
  if (!warnings.ok()) return AboutCheckpointDir(warnings.status());
  proto::Checkpoints found;
  for (auto& [lineage, header] : headers) *found.add_headers() = std::move(header);
  found.mutable_warnings()->Add(warnings->begin(), warnings->end());
  return found;
}

CheckpointFolder::CheckpointFolder(proto::CheckpointSpec spec, std::string lineage, Warner warn)
    : spec_(std::move(spec)),
      lineage_(std::move(lineage)),
      warn_(std::move(warn)),
      writer_([this](const std::stop_token& stop) { WriteInTurn(stop); }) {}

void CheckpointFolder::Put(int64_t steps, MakeFile make_file) {
  const std::scoped_lock lock(mutex_);
  waiting_.reset();
  waiting_ = {.steps = steps, .file = make_file()};
  changed_.notify_all();
}

absl::Status CheckpointFolder::Flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !waiting_ && !writing_; });
  return last_write_;
}

absl::StatusOr<absl::Cord> CheckpointFolder::Newest() {
  Flush().IgnoreError();
  absl::Cord newest;
  const absl::StatusOr<std::vector<std::string>> warnings = ReadNewest(
      spec_.dir(), [&](const std::string& lineage) { return lineage == lineage_; },
      [&](const std::string& /*lineage*/, const proto::CheckpointHeader& /*header*/,
          absl::Cord file) { newest = std::move(file); });
  if (!warnings.ok()) return AboutCheckpointDir(warnings.status());
  std::ranges::for_each(*warnings, warn_);
  return newest;
}

void CheckpointFolder::WriteInTurn(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return waiting_.has_value(); })) {
    const Waiting next = *std::exchange(waiting_, std::nullopt);
    const bool was_failing = !last_write_.ok();
    writing_ = true;
    lock.unlock();
    const std::string uri = storage::Join(spec_.dir(), FileName(next.steps, lineage_));
    const absl::Status written =
        next.file.ok() ? storage::WriteFile(uri, *next.file) : next.file.status();
    if (written.ok()) Prune(next.steps);
    if (!written.ok() && !was_failing) {
      warn_(absl::StrCat("cannot write the checkpoint of step ", next.steps,
                         ", and the earlier ones stay: ", written.message()));
    }
    lock.lock();
    writing_ = false;
    last_write_ = written;
    changed_.notify_all();
  }
}

// Best effort, since the next write tries again. Files of later steps do not count towards those
// kept, as they may be damaged.
void CheckpointFolder::Prune(int64_t written) {
  if (!std::exchange(has_written_, true)) {
    for (const std::string& uri : spec_.superseded()) storage::Remove(uri).IgnoreError();
  }
  const absl::StatusOr<std::vector<storage::Entry>> entries = storage::List(spec_.dir());
  if (!entries.ok()) return;
  int kept = 1;
  for (const StoredFile& stored : CheckpointsAmong(*entries)) {
    if (stored.lineage == lineage_ && stored.steps < written && ++kept > spec_.keep()) {
      storage::Remove(stored.uri).IgnoreError();
    }
  }

  const std::map<std::string, absl::Time> earlier = std::exchange(strays_, {});
  for (const storage::Entry& entry : *entries) {
    if (entry.folder || !storage::IsTemporaryName(entry.name())) continue;
    const std::string key = absl::StrCat(entry.name(), " ", entry.version);
    const absl::Time since = strays_[key] = earlier.contains(key) ? earlier.at(key) : absl::Now();
    if (absl::Now() - since >= kStrayAge) storage::Remove(entry.uri).IgnoreError();
  }
}

}  // namespace podring
