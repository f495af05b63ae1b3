#include "data/output_folder.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <array>

#include "data/storage/storage.h"

namespace podring {
namespace {

struct OutputFile {
  std::string_view name;
  std::string OutputFiles::* contents;
  bool optional = false;  // Unless it has contents, a file of its name is left alone.
};

// The summary is last, so that whoever waits for it finds the rest.
constexpr std::array<OutputFile, 7> kFiles = {{
    {.name = kWeightsFile, .contents = &OutputFiles::model},
    {.name = kGraphFile, .contents = &OutputFiles::graph},
    {.name = "metrics.jsonl", .contents = &OutputFiles::metrics},
    {.name = "report.html", .contents = &OutputFiles::page},
    {.name = "events.out.tfevents.podring", .contents = &OutputFiles::events},
    {.name = "trace.json", .contents = &OutputFiles::trace, .optional = true},
    {.name = "summary.json", .contents = &OutputFiles::summary},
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
    if (file.optional) continue;
    ABSL_RETURN_IF_ERROR(CheckFile(storage::Join(folder, file.name), overwrite));
  }
  return absl::OkStatus();
}

absl::Status Check(std::string_view folder, bool overwrite, bool shared) {
  ABSL_RETURN_IF_ERROR(storage::CheckWritable(folder));
  if (overwrite || shared) return CheckFiles(folder, overwrite);
  const absl::StatusOr<std::vector<storage::Entry>> entries = storage::List(folder);
  if (absl::IsNotFound(entries.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(entries.status());
  return entries->empty() ? absl::OkStatus() : Occupied(folder);
}

absl::Status Write(std::string_view folder, bool overwrite, const OutputFiles& files) {
  ABSL_RETURN_IF_ERROR(CheckFiles(folder, overwrite));
  const auto is_left_out = [&](const OutputFile& file) {
    return file.optional && (files.*file.contents).empty();
  };
  // Everything is written before anything is replaced, so a full disk spares the old output.
  const std::string scratch = storage::Join(folder, storage::TemporaryName());
  const absl::Cleanup remove_scratch = [&] { storage::Remove(scratch).IgnoreError(); };
  for (const OutputFile& file : kFiles) {
    if (is_left_out(file)) continue;
    ABSL_RETURN_IF_ERROR(
        storage::WriteFile(storage::Join(scratch, file.name), files.*file.contents));
  }
  for (const OutputFile& file : kFiles) {
    if (is_left_out(file)) continue;
    ABSL_RETURN_IF_ERROR(
        storage::Move(storage::Join(scratch, file.name), storage::Join(folder, file.name)));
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

absl::Status CheckOutputFile(std::string_view uri, bool overwrite) {
  ABSL_RETURN_IF_ERROR(AboutOutput(storage::CheckWritable(storage::Parent(uri))));
  return AboutOutput(CheckFile(uri, overwrite));
}

}  // namespace podring
