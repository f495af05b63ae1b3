#include "models/files/trained_model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "models/files/output_folder.h"
#include "models/files/safetensors_format.h"
#include "models/files/saved_model.h"
#include "storage/storage.h"

namespace podring {

absl::StatusOr<proto::SavedModel> ReadSavedModel(const std::string& uri) {
  ABSL_ASSIGN_OR_RETURN(const storage::Entry entry, storage::Stat(uri));
  const std::string file = entry.folder ? storage::Join(uri, kGraphFile) : uri;
  const absl::StatusOr<std::string> bytes = storage::ReadFile(file, kMaxModelFileBytes);
  if (entry.folder && absl::IsNotFound(bytes.status())) {
    return storage::BadFile(
        uri, absl::StrCat("has no ", kGraphFile, "; give a folder that `podring train` wrote"));
  }
  ABSL_RETURN_IF_ERROR(bytes.status());
  if (!IsSavedModel(*bytes)) {
    return storage::BadFile(
        file, "is not a .podring file; give one, or a folder that `podring train` wrote");
  }
  absl::StatusOr<proto::SavedModel> saved = ParseSavedModel(*bytes);
  if (!saved.ok()) return storage::BadFile(file, saved.status().message());
  if (!saved->weights().empty()) return saved;

  const std::string beside = storage::Join(storage::Parent(file), kWeightsFile);
  const absl::StatusOr<absl::Cord> weights = storage::ReadLargeFile(beside);
  if (absl::IsNotFound(weights.status())) {
    return storage::BadFile(file, absl::StrCat("has no weights, and there is no ", kWeightsFile,
                                               " beside it; keep the two files together"));
  }
  ABSL_RETURN_IF_ERROR(weights.status());
  saved->set_weights(*weights);
  const absl::Status whole = safetensors::Parse(saved->weights()).status();
  if (!whole.ok()) return storage::BadFile(beside, whole.message());
  return saved;
}

absl::Status WriteSavedModel(const std::string& uri, proto::SavedModel saved) {
  if (saved.weights().size() < kMaxModelFileBytes / 2) {
    return storage::WriteFile(uri, SerializeSavedModel(std::move(saved)));
  }
  return storage::BadFile(
      uri, "cannot hold 1 GiB of weights or more; give the model itself to `podring train`");
}

}  // namespace podring
