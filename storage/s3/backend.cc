// An object store, made to look like files and folders.
#include "storage/backend.h"

#include <absl/base/no_destructor.h>
#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/StringUtils.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/DeleteObjectsRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <algorithm>
#include <map>

#include "common/text/quoted.h"
#include "storage/posix.h"
#include "storage/s3/service.h"
#include "storage/s3/writer.h"

namespace podring::storage {
namespace {

namespace model = Aws::S3::Model;

using Page = model::ListObjectsV2Result;

// With its slash, or run1 would take in run10.
std::string PrefixOf(std::string_view folder) {
  const std::string key = KeyOf(folder);
  return key.empty() ? key : key + "/";
}

model::ListObjectsV2Request Listing(std::string_view uri, const std::string& prefix) {
  model::ListObjectsV2Request request;
  request.SetBucket(BucketOf(uri));
  request.SetPrefix(prefix);
  request.SetEncodingType(model::EncodingType::url);  // XML cannot carry every key.
  return request;
}

std::string Decoded(const Page& page, const std::string& key) {
  const bool encoded = page.GetEncodingType() == model::EncodingType::url;
  return encoded ? Aws::Utils::StringUtils::URLDecode(key.c_str()) : key;
}

absl::Status ForEachPage(S3Service& service, std::string_view uri,
                         model::ListObjectsV2Request request,
                         absl::FunctionRef<absl::Status(const Page&)> visit) {
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const Page page, service.Call(uri, &S3Client::ListObjectsV2, request));
    ABSL_RETURN_IF_ERROR(visit(page));
    if (!page.GetIsTruncated()) return absl::OkStatus();
    if (page.GetNextContinuationToken() == request.GetContinuationToken() ||
        page.GetNextContinuationToken().empty()) {
      return BadFile(uri, "is listed only in part; use a server that has ListObjectsV2");
    }
    request.SetContinuationToken(page.GetNextContinuationToken());
  }
}

// Empty if there is none.
absl::StatusOr<std::string> FirstKey(S3Service& service, std::string_view uri,
                                     const std::string& prefix) {
  model::ListObjectsV2Request request = Listing(uri, prefix);
  request.SetMaxKeys(1);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const Page page, service.Call(uri, &S3Client::ListObjectsV2, request));
    if (!page.GetContents().empty()) return Decoded(page, page.GetContents().front().GetKey());
    if (!page.GetIsTruncated() || page.GetNextContinuationToken().empty()) return "";
    request.SetContinuationToken(page.GetNextContinuationToken());
  }
}

absl::StatusOr<Entry> Head(S3Service& service, std::string_view uri) {
  ABSL_ASSIGN_OR_RETURN(const auto object, service.Call(uri, &S3Client::HeadObject,
                                                        RequestFor<model::HeadObjectRequest>(uri)));
  return Entry{
      .uri = std::string(uri), .size = object.GetContentLength(), .version = object.GetETag()};
}

absl::Status DeleteKey(S3Service& service, std::string_view uri, const std::string& key) {
  auto request = RequestFor<model::DeleteObjectRequest>(uri);
  request.SetKey(key);
  const absl::Status status = service.Call(uri, &S3Client::DeleteObject, request).status();
  // Unlike S3, Google Cloud Storage refuses to delete what is gone, as after a lost answer.
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status DeleteObject(S3Service& service, std::string_view uri) {
  return DeleteKey(service, uri, KeyOf(uri));
}

absl::Status DeletePage(S3Service& service, std::string_view folder, const Page& page) {
  if (page.GetContents().empty()) return absl::OkStatus();
  model::Delete batch;
  batch.SetQuiet(true);
  for (const model::Object& object : page.GetContents()) {
    batch.AddObjects(model::ObjectIdentifier().WithKey(Decoded(page, object.GetKey())));
  }
  model::DeleteObjectsRequest request;
  request.SetBucket(BucketOf(folder));
  request.SetDelete(std::move(batch));
  // Older stores insist on this sum, which the SDK no longer sends.
  using Aws::Utils::HashingUtils;
  request.SetAdditionalCustomHeaderValue(
      "content-md5",
      HashingUtils::Base64Encode(HashingUtils::CalculateMD5(request.SerializePayload())));
  const auto result = service.Call(folder, &S3Client::DeleteObjects, request);
  if (MayLackCall(result.status())) {
    for (const model::Object& object : page.GetContents()) {
      ABSL_RETURN_IF_ERROR(DeleteKey(service, folder, Decoded(page, object.GetKey())));
    }
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(result.status());
  if (result->GetErrors().empty()) return absl::OkStatus();
  const model::Error& error = result->GetErrors().front();
  return Fault(absl::StatusCode::kPermissionDenied, folder,
               absl::StrCat("its object ", Quoted(error.GetKey()), " cannot be removed (",
                            error.GetCode(), "); check the bucket's policy"));
}

class S3 : public Backend {
 public:
  absl::StatusOr<Entry> Stat(std::string_view uri) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(uri));
    const std::string key = KeyOf(uri);
    absl::StatusOr<Entry> object = key.empty() ? NoSuchObject(uri) : Head(*service, uri);
    if (object.ok() ? object->size > 0 : absl::IsInternal(object.status())) return object;

    // An empty object may only mark a folder. A refusal of HEAD has no body, so it is the listing
    // that tells wrong keys from a missing bucket.
    const absl::StatusOr<std::string> child = FirstKey(*service, uri, PrefixOf(uri));
    if (child.ok() && (key.empty() || !child->empty())) {
      return Entry{.uri = std::string(uri), .folder = true};
    }
    if (object.ok()) return object;
    ABSL_RETURN_IF_ERROR(child.status());
    // A policy for run/* refuses to speak of run, though nothing is there.
    if (absl::IsPermissionDenied(object.status()) &&
        FirstKey(*service, uri, key).value_or("") != key) {
      return NoSuchObject(uri);
    }
    return object;
  }

  absl::StatusOr<std::vector<Entry>> List(std::string_view folder) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(folder));
    const std::string prefix = PrefixOf(folder);
    model::ListObjectsV2Request request = Listing(folder, prefix);
    request.SetDelimiter("/");
    std::map<std::string, Entry> found;
    ABSL_RETURN_IF_ERROR(ForEachPage(*service, folder, std::move(request), [&](const Page& page) {
      const auto name_of = [&](const std::string& key) {
        return std::string(absl::StripSuffix(absl::StripPrefix(Decoded(page, key), prefix), "/"));
      };
      for (const model::Object& object : page.GetContents()) {
        found.try_emplace(name_of(object.GetKey()),
                          Entry{.size = object.GetSize(), .version = object.GetETag()});
      }
      for (const model::CommonPrefix& child : page.GetCommonPrefixes()) {
        const std::string name = name_of(child.GetPrefix());
        if (name.empty() || found[name].size > 0) {
          return BadFile(Join(folder, name),
                         "has keys that no folder could hold, as in a//b, or a beside a/b; rename "
                         "them");
        }
        found[name] = {.folder = true};
      }
      return absl::OkStatus();
    }));
    if (found.empty() && !prefix.empty()) {
      ABSL_RETURN_IF_ERROR(Head(*service, folder).status());
      return NotAFolder(folder);
    }
    found.erase("");  // The object with which some tools mark the folder itself.
    std::vector<Entry> entries;
    entries.reserve(found.size());
    for (auto& [name, entry] : found) {
      entry.uri = Join(folder, name);
      entries.push_back(std::move(entry));
    }
    return entries;
  }

  absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(file.uri));
    auto request = RequestFor<model::GetObjectRequest>(file.uri);
    request.SetRange(absl::StrCat("bytes=", offset, "-", offset + into.size() - 1));
    if (!file.version.empty()) request.SetIfMatch(file.version);
    const auto object = service->Call(file.uri, &S3Client::GetObject, request);
    if (absl::IsNotFound(object.status())) return Changed(file.uri);
    ABSL_RETURN_IF_ERROR(object.status());
    if (object->GetContentLength() != std::ssize(into) ||
        !object->GetBody().read(reinterpret_cast<char*>(into.data()), into.size())) {
      return Fault(absl::StatusCode::kInternal, file.uri,
                   "the server sent other bytes than were asked for; check that it, and any proxy, "
                   "honours ranges");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(uri));
    return MakeS3Writer(*service, uri);
  }

  absl::Status Move(const Entry& from, std::string_view to) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(to));
    if (KeyOf(from.uri) == KeyOf(to)) return absl::OkStatus();
    const absl::Status copied = CopyObject(*service, from, to);
    ABSL_RETURN_IF_ERROR(MayLackCall(copied) ? DownloadAndUpload(from, to) : copied);
    return DeleteObject(*service, from.uri);
  }

  absl::Status Remove(std::string_view uri) override {
    ABSL_ASSIGN_OR_RETURN(S3Service* const service, S3Service::Get(uri));
    const absl::StatusOr<Entry> entry = Stat(uri);
    if (!entry.ok()) return absl::IsNotFound(entry.status()) ? absl::OkStatus() : entry.status();
    if (!entry->folder) return DeleteObject(*service, uri);
    return ForEachPage(*service, uri, Listing(uri, PrefixOf(uri)),
                       [&](const Page& page) { return DeletePage(*service, uri, page); });
  }

 private:
  // Google Cloud Storage, for one, cannot copy an object in parts.
  absl::Status DownloadAndUpload(const Entry& from, std::string_view to) {
    constexpr int64_t kBlockBytes = int64_t{8} << 20;
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Writer> writer, Create(to));
    std::string block;
    for (int64_t offset = 0; offset < from.size; offset += kBlockBytes) {
      block.resize(std::min(kBlockBytes, from.size - offset));
      ABSL_RETURN_IF_ERROR(
          ReadAt(from, offset, {reinterpret_cast<uint8_t*>(block.data()), block.size()}));
      ABSL_RETURN_IF_ERROR(writer->Append(block));
    }
    return writer->Commit();
  }
};

}  // namespace

Backend& S3Backend() {
  static absl::NoDestructor<S3> backend;
  return *backend;
}

}  // namespace podring::storage
