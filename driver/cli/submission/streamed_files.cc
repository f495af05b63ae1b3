#include "driver/cli/submission/streamed_files.h"

#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/escaping.h>
#include <absl/time/clock.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>
#include <utility>

#include "common/os/spool.h"
#include "common/range.h"
#include "storage/storage.h"

namespace podring {
namespace {

class StreamDigest {
 public:
  StreamDigest() { EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr); }

  void Add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string Hex() && {
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    EVP_DigestFinal_ex(context_.get(), reinterpret_cast<uint8_t*>(digest.data()), nullptr);
    return absl::BytesToHexString(digest);
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_ = {EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

std::string StreamedPath(const std::string& name) { return "/tmp/podring-files/" + name; }

int64_t StreamedBytes(const FileStream& stream) {
  int64_t bytes = 0;
  for (const auto& [name, size] : stream.files) bytes += size;
  return bytes;
}

// All but its bytes.
absl::StatusOr<FileStream> ParseManifest(const std::string& manifest) try {
  const nlohmann::json json = nlohmann::json::parse(manifest);
  FileStream stream;
  json.at("files").get_to(stream.files);
  json.at("spare_folder").get_to(stream.spare_folder);
  json.at("sha256").get_to(stream.sha256);
  return stream;
} catch (const nlohmann::json::exception&) {
  return absl::InvalidArgumentError("--streamed-files is set by cluster mode; leave it out");
}

absl::Status ReadStandardInput(std::span<uint8_t> into, absl::Duration timeout,
                               const std::stop_token& stop) {
  constexpr int kStopCheckMilliseconds = 100;
  for (absl::Time heard = absl::Now(); !into.empty();) {
    if (stop.stop_requested()) return absl::CancelledError("the job was cancelled");
    if (absl::Now() - heard > timeout) break;
    pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, kStopCheckMilliseconds) <= 0) continue;
    const ssize_t count = read(STDIN_FILENO, into.data(), into.size());
    if (count <= 0) break;
    into = into.subspan(count);
    heard = absl::Now();
  }
  if (into.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      "the job's files have not arrived from the podring that submitted it; submit it again");
}

// Splits what `read` gives into the files. `spare` gets a copy of it all, unless it is null.
absl::Status WriteStreamedFiles(const FileStream& stream,
                                absl::FunctionRef<absl::Status(std::span<uint8_t>)> read,
                                storage::Writer* spare) {
  StreamDigest digest;
  std::vector<uint8_t> piece;
  for (const auto& [name, size] : stream.files) {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<storage::Writer> file,
                          storage::Create(StreamedPath(name)));
    for (int64_t left = size; left > 0; left -= std::ssize(piece)) {
      piece.resize(std::min(left, kPieceBytes));
      ABSL_RETURN_IF_ERROR(read(piece));
      const std::string_view bytes(reinterpret_cast<const char*>(piece.data()), piece.size());
      digest.Add(bytes);
      ABSL_RETURN_IF_ERROR(file->Append(bytes));
      if (spare != nullptr) {
        ABSL_RETURN_IF_ERROR(spare->Append(bytes));
      }
    }
    ABSL_RETURN_IF_ERROR(file->Commit());
  }
  if (std::move(digest).Hex() != stream.sha256) {
    return absl::DataLossError("the job's files differ from those submitted; submit it again");
  }
  return spare != nullptr ? spare->Commit() : absl::OkStatus();
}

absl::Status FetchStreamedFiles(const FileStream& stream, absl::Duration timeout,
                                const std::stop_token& stop) {
  std::unique_ptr<storage::Writer> spare;
  if (!stream.spare_folder.empty()) {
    const std::string uri = storage::Join(stream.spare_folder, "files");
    if (const absl::StatusOr<storage::Entry> kept = storage::Stat(uri); kept.ok()) {
      if (kept->size != StreamedBytes(stream)) {
        return storage::BadFile(uri, "is damaged; submit the job again");
      }
      int64_t offset = 0;
      const auto read_kept = [&](std::span<uint8_t> into) {
        return storage::ReadAt(*kept, std::exchange(offset, offset + std::ssize(into)), into);
      };
      return WriteStreamedFiles(stream, read_kept, /*spare=*/nullptr);
    }
    // An output that cannot be written is refused later, in better words.
    spare = storage::Create(uri).value_or(nullptr);
  }
  return WriteStreamedFiles(
      stream, [&](std::span<uint8_t> into) { return ReadStandardInput(into, timeout, stop); },
      spare.get());
}

}  // namespace

std::string FileStream::Add(const std::string& name, const absl::Cord& contents) {
  bytes.Append(contents);
  files.emplace_back(name, contents.size());
  return StreamedPath(name);
}

std::string FileStream::Seal() {
  StreamDigest digest;
  ForEachPiece(bytes, [&](std::string_view piece) {
    digest.Add(piece);
    return absl::OkStatus();
  }).IgnoreError();
  sha256 = std::move(digest).Hex();
  nlohmann::json manifest = {{"spare_folder", spare_folder}, {"sha256", sha256}};
  for (const auto& [name, size] : files) {
    manifest["files"].push_back(nlohmann::json::array({name, size}));
  }
  return manifest.dump();
}

absl::Status ReceiveFiles(const std::string& manifest, absl::Duration timeout,
                          const std::stop_token& stop) {
  ABSL_ASSIGN_OR_RETURN(const FileStream stream, ParseManifest(manifest));
  ABSL_RETURN_IF_ERROR(FetchStreamedFiles(stream, timeout, stop));
  spdlog::info("the driver has its {} MiB of files, with SHA-256 {}",
               CeilDiv(StreamedBytes(stream), 1 << 20), stream.sha256);
  return absl::OkStatus();
}

void RemoveSpareFiles(const std::string& manifest) {
  const absl::StatusOr<FileStream> stream = ParseManifest(manifest);
  if (stream.ok() && storage::IsTemporaryName(storage::Name(stream->spare_folder))) {
    storage::Remove(stream->spare_folder).IgnoreError();
  }
}

}  // namespace podring
