#include "models/files/output_folder.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>
#include <vector>

#include "models/files/checkpoint_folder.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr std::string_view kSummaryFile = "summary.json";
constexpr std::string_view kTraceFile = "trace.json";

struct OutputFile {
  std::string_view name;
  absl::Cord OutputFiles::* contents;
};

// The summary is last, so that whoever waits for it finds the rest.
constexpr std::array<OutputFile, 8> kFiles = {{
    {.name = kWeightsFile, .contents = &OutputFiles::model},
    {.name = kOptimizerFile, .contents = &OutputFiles::optimizer},
    {.name = kGraphFile, .contents = &OutputFiles::graph},
    {.name = "metrics.jsonl", .contents = &OutputFiles::metrics},
    {.name = "report.html", .contents = &OutputFiles::page},
    {.name = "events.out.tfevents.podring", .contents = &OutputFiles::events},
    {.name = kTraceFile, .contents = &OutputFiles::trace},
    {.name = kSummaryFile, .contents = &OutputFiles::summary},
}};

absl::Status Occupied(std::string_view uri) {
  return absl::AlreadyExistsError(
      absl::StrCat(uri, " already exists; pass --overwrite or choose another --output"));
}

// Names the flag. A place that is missing or forbidden is a mistake in it.
absl::Status AboutOutput(const absl::Status& status) {
  if (status.ok() || absl::IsAlreadyExists(status)) return status;
  const bool mistake = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
  return {mistake ? absl::StatusCode::kInvalidArgument : status.code(),
          absl::StrCat("cannot write to --output: ", status.message())};
}

absl::Status CheckFile(std::string_view uri, bool overwrite) {
  const absl::StatusOr<storage::Entry> old = storage::Stat(uri);
  if (absl::IsNotFound(old.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(old.status());
  if (old->folder) return storage::BadFile(old->uri, "is a folder; move it away");
  return overwrite ? absl::OkStatus() : Occupied(old->uri);
}

absl::Status CheckFiles(std::string_view folder, bool overwrite) {
  for (const OutputFile& file : kFiles) {
    ABSL_RETURN_IF_ERROR(CheckFile(storage::Join(folder, file.name), overwrite));
  }
  return absl::OkStatus();
}

bool IsUnfinishedFolder(const storage::Entry& entry) {
  return entry.folder && entry.name() == kUnfinishedFolder;
}

bool HoldsOnlyOutputsWithin(const storage::Entry& entry, int depth) {
  if (!entry.folder || depth == 0) return false;
  const absl::StatusOr<std::vector<storage::Entry>> entries = storage::List(entry.uri);
  if (!entries.ok() || entries->empty()) return false;
  return std::ranges::all_of(*entries, [&](const storage::Entry& inner) {
    const std::string name = inner.name();
    return IsUnfinishedFolder(inner) || storage::IsTemporaryName(name) || IsOutputName(name) ||
           HoldsOnlyOutputsWithin(inner, depth - 1);
  });
}

absl::Status Check(std::string_view folder, bool overwrite, bool shared) {
  ABSL_RETURN_IF_ERROR(storage::CheckWritable(folder));
  if (overwrite || shared) return CheckFiles(folder, overwrite);
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::ListIfAny(folder));
  const bool vacant = std::ranges::all_of(entries, [](const storage::Entry& entry) {
    return IsUnfinishedFolder(entry) || storage::IsTemporaryName(entry.name());
  });
  return vacant ? absl::OkStatus() : Occupied(folder);
}

absl::Status Write(std::string_view folder, bool overwrite, const OutputFiles& files) {
  ABSL_RETURN_IF_ERROR(CheckFiles(folder, overwrite));
  // Everything is written before anything is replaced, so a full disk spares the old output.
  const std::string scratch = storage::Join(folder, storage::TemporaryName());
  const absl::Cleanup remove_scratch = [&] { storage::Remove(scratch).IgnoreError(); };
  for (const OutputFile& file : kFiles) {
    if ((files.*file.contents).empty()) continue;
    ABSL_RETURN_IF_ERROR(
        storage::WriteFile(storage::Join(scratch, file.name), files.*file.contents));
  }
  for (const OutputFile& file : kFiles) {
    const std::string target = storage::Join(folder, file.name);
    if (!(files.*file.contents).empty()) {
      ABSL_RETURN_IF_ERROR(storage::Move(storage::Join(scratch, file.name), target));
    } else if (file.name == kTraceFile && storage::Stat(target).ok()) {
      ABSL_RETURN_IF_ERROR(storage::Remove(target));  // It would pass for this job's.
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Crc32cOfFile(const storage::Entry& file) {
  constexpr int64_t kBytesAtOnce = 16 << 20;
  std::vector<uint8_t> piece;
  uint32_t crc = 0;
  for (int64_t offset = 0; offset < file.size; offset += kBytesAtOnce) {
    piece.resize(std::min(kBytesAtOnce, file.size - offset));
    ABSL_RETURN_IF_ERROR(storage::ReadAt(file, offset, piece));
    crc = crc32c::Extend(crc, piece.data(), piece.size());
  }
  return crc;
}

// Empty if there is none. One that cannot be read vouches for nothing either.
std::string SummaryIn(std::string_view folder) {
  constexpr int64_t kMostBytes = 256 << 20;
  return storage::ReadFile(storage::Join(folder, kSummaryFile), kMostBytes).value_or("");
}

absl::Status SurveyUnfinished(const storage::Entry& folder, proto::OutputSurvey& survey) {
  if (!folder.folder) return storage::BadFile(folder.uri, "is a file; move it away");
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::ListIfAny(folder.uri));
  proto::OutputSurvey::Unfinished& unfinished = *survey.mutable_unfinished();
  for (const storage::Entry& entry : entries) unfinished.add_names(entry.name());
  unfinished.set_summary(SummaryIn(folder.uri));
  return absl::OkStatus();
}

absl::Status Survey(std::string_view folder, proto::OutputSurvey& survey) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::ListIfAny(folder));
  for (const storage::Entry& entry : entries) {
    const std::string name = entry.name();
    if (name == kUnfinishedFolder) {
      ABSL_RETURN_IF_ERROR(SurveyUnfinished(entry, survey));
    } else if (name == kWeightsFile && !entry.folder) {
      // Weights that cannot be read are nobody's, and only --overwrite replaces them.
      if (const auto crc = Crc32cOfFile(entry); crc.ok()) survey.set_weights_crc32c(*crc);
    } else if (name == kSummaryFile) {
      survey.add_summaries(SummaryIn(folder));
    } else if (storage::IsTemporaryName(name)) {
      survey.add_leftovers(name);
      if (entry.folder) survey.add_summaries(SummaryIn(entry.uri));
    }
  }
  return absl::OkStatus();
}

absl::Status Missing() { return absl::InvalidArgumentError("--output is missing; name a folder"); }

}  // namespace

absl::Status CheckOutputFolder(std::string_view uri, bool overwrite, bool shared) {
  return uri.empty() ? Missing() : AboutOutput(Check(uri, overwrite, shared));
}

absl::Status WriteOutputFolder(std::string_view uri, bool overwrite, const OutputFiles& files) {
  return uri.empty() ? Missing() : AboutOutput(Write(uri, overwrite, files));
}

absl::StatusOr<proto::OutputSurvey> SurveyOutputFolder(std::string_view uri) {
  proto::OutputSurvey survey;
  ABSL_RETURN_IF_ERROR(AboutOutput(Survey(uri, survey)));
  return survey;
}

absl::Status RemoveUnfinished(const proto::RemoveUnfinished& command) {
  for (const std::string& uri : command.files()) ABSL_RETURN_IF_ERROR(storage::Remove(uri));
  if (command.lineage().empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries,
                        storage::ListIfAny(command.uri()));
  const auto is_own = [&](const storage::Entry& entry) {
    return CheckpointLineage(entry.name()) == command.lineage();
  };
  if (std::ranges::all_of(entries, is_own)) return storage::Remove(command.uri());
  for (const storage::Entry& entry : entries | std::views::filter(is_own)) {
    ABSL_RETURN_IF_ERROR(storage::Remove(entry.uri));
  }
  return absl::OkStatus();
}

bool IsOutputName(std::string_view name) {
  return std::ranges::count(kFiles, name, &OutputFile::name) > 0;
}

bool HoldsOnlyOutputs(const storage::Entry& entry) {
  constexpr int kMostDepth = 4;
  return HoldsOnlyOutputsWithin(entry, kMostDepth);
}

absl::Status CheckOutputFile(std::string_view uri, bool overwrite) {
  if (uri.ends_with('/')) {
    return AboutOutput(storage::BadFile(uri, "names a folder; add the file's name"));
  }
  ABSL_RETURN_IF_ERROR(AboutOutput(storage::CheckWritable(storage::Parent(uri))));
  return AboutOutput(CheckFile(uri, overwrite));
}

}  // namespace podring
