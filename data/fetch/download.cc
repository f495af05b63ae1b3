#include "data/fetch/download.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <curl/curl.h>
#include <openssl/evp.h>
#include <spdlog/spdlog.h>
#include <zlib.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "common/os/ca_bundle.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::StatusOr<std::string> Md5(std::string_view bytes) {
  std::string digest(EVP_MAX_MD_SIZE, '\0');
  size_t size = 0;
  // "-fips" lifts a system-wide FIPS preference, under which there is no MD5.
  if (EVP_Q_digest(nullptr, "MD5", "-fips", bytes.data(), bytes.size(),
                   reinterpret_cast<unsigned char*>(digest.data()), &size) != 1) {
    return absl::InternalError("this system's OpenSSL has no MD5 to check downloads with");
  }
  digest.resize(size);
  return absl::BytesToHexString(digest);
}

// Empty unless `packed` is one gzip member of at most `max_bytes`.
std::string Gunzip(std::string_view packed, int64_t max_bytes) {
  std::string bytes(max_bytes, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())),
                  .avail_in = static_cast<uInt>(packed.size()),
                  .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                  .avail_out = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) return "";
  const bool whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0;
  bytes.resize(whole ? stream.total_out : 0);
  inflateEnd(&stream);
  return bytes;
}

// DATA_LOSS completes a sentence that starts with the file's name.
absl::Status Verify(std::string_view bytes, const RemoteFile& file, const DownloadLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const std::string sum, Md5(bytes));
  if (sum == file.md5) return absl::OkStatus();
  if (!file.unpacked_md5.empty() &&
      Md5(Gunzip(bytes, limits.max_bytes)).value_or("") == file.unpacked_md5)
    return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("has md5 ", sum, ", not the published ", file.md5));
}

// A mirror's URL may hold a password, which messages must not.
std::string WithoutCredentials(std::string url) {
  const size_t host = url.find("://") + 3;
  const size_t at = url.rfind('@', url.find('/', host));
  if (at != std::string::npos) url.erase(host, at + 1 - host);
  return url;
}

struct Body {
  std::string bytes;
  size_t max_bytes = 0;
};

// Taking fewer bytes than were offered makes libcurl fail with CURLE_WRITE_ERROR.
size_t Append(char* data, size_t /*always_one*/, size_t size, void* context) {
  Body& body = *static_cast<Body*>(context);
  if (size > body.max_bytes - body.bytes.size()) return 0;
  body.bytes.append(data, size);
  return size;
}

absl::StatusOr<std::string> Get(const std::string& url, const DownloadLimits& limits) {
  Body body{.max_bytes = static_cast<size_t>(limits.max_bytes)};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* const curl = owner.get();
  if (curl == nullptr) return absl::InternalError("libcurl cannot start");
  const long stall_seconds = limits.stall_timeout.count();
  const long total_seconds = limits.total_timeout.count();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "podring/" PODRING_VERSION);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  if (const char* roots = CaBundle()) curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 5L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, total_seconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Append);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_OK) return std::move(body.bytes);
  std::string cause = detail.front() != '\0' ? detail.data() : curl_easy_strerror(result);
  if (result == CURLE_WRITE_ERROR) {
    cause = absl::StrCat("it is past the limit of ", limits.max_bytes, " bytes");
  }
  return absl::UnavailableError(absl::StrCat("cannot download ", WithoutCredentials(url), " (",
                                             cause, "); try again or use another mirror"));
}

absl::Status DownloadFile(const std::string& url, const RemoteFile& file,
                          const std::filesystem::path& path, const DownloadLimits& limits) {
  spdlog::info("downloading {}", WithoutCredentials(url));
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, Get(url, limits));
  const absl::Status verified = Verify(bytes, file, limits);
  if (absl::IsDataLoss(verified)) {
    return absl::DataLossError(absl::StrCat(WithoutCredentials(url), " ", verified.message(),
                                            "; try again or use another mirror"));
  }
  ABSL_RETURN_IF_ERROR(verified);
  return storage::WriteFile(path.native(), bytes);
}

}  // namespace

absl::Status DownloadFiles(std::string_view base_url, std::span<const RemoteFile> files,
                           const std::filesystem::path& output, bool overwrite,
                           const DownloadLimits& limits) {
  if (!absl::StartsWithIgnoreCase(base_url, "http://") &&
      !absl::StartsWithIgnoreCase(base_url, "https://")) {
    return absl::InvalidArgumentError("the mirror's URL must start with http:// or https://");
  }
  std::error_code error;
  std::filesystem::create_directories(output, error);
  if (error) {
    return storage::BadFile(
        output.native(),
        absl::StrCat("cannot be made a folder (", error.message(), "); choose another place"));
  }
  std::vector<RemoteFile> wanted;
  for (const RemoteFile& file : files) {
    const std::string path = output / file.name;
    const absl::StatusOr<std::string> present = storage::ReadFile(path, limits.max_bytes);
    if (present.ok() && Verify(*present, file, limits).ok()) continue;
    // MNIST and its many relatives share their files' names.
    if (!overwrite && storage::Stat(path).ok()) {
      return storage::Fault(absl::StatusCode::kAlreadyExists, path,
                            "is another dataset's file, or is damaged; pass --overwrite to "
                            "replace it, or choose another --output");
    }
    wanted.push_back(file);
  }
  for (const RemoteFile& file : wanted) {
    const std::string url = absl::StrCat(base_url, base_url.ends_with('/') ? "" : "/", file.name);
    ABSL_RETURN_IF_ERROR(DownloadFile(url, file, output / file.name, limits));
  }
  return absl::OkStatus();
}

}  // namespace podring
