#include "storage/s3/writer.h"

#include <absl/strings/str_cat.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CopyObjectRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartCopyRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <algorithm>

#include "storage/buffered_writer.h"
#include "storage/posix.h"
#include "storage/s3/service.h"

namespace podring::storage {
namespace {

namespace model = Aws::S3::Model;

constexpr int64_t kMaxParts = 10'000;
// Parts grow by their first size after each so many, which makes room for 820 GiB.
constexpr size_t kFirstPartBytes = size_t{8} << 20;
constexpr size_t kPartsPerSize = 500;
// Small enough for a server to copy before its silence counts as a fault.
constexpr int64_t kCopyPartBytes = int64_t{64} << 20;

constexpr const char* kContentType = "application/octet-stream";
constexpr const char* kMarkName = "podring-upload";

template <typename Request, typename Outcome>
auto Send(S3Service& service, std::string_view uri, Outcome (S3Client::*send)(const Request&) const,
          Request request, std::string& bytes) {
  Aws::Utils::Stream::PreallocatedStreamBuf buffer(reinterpret_cast<uint8_t*>(bytes.data()),
                                                   bytes.size());
  request.SetBody(std::make_shared<Aws::IOStream>(&buffer));
  request.SetContentLength(bytes.size());
  request.SetContentType(kContentType);
  return service.Call(uri, send, request);
}

std::string CopySource(const Entry& file) {
  return absl::StrCat(BucketOf(file.uri), "/", KeyOf(file.uri));
}

// A store that does not know the header for a copy's source stores the request's empty body, and
// answers without a copy's result.
absl::Status CheckCopied(std::string_view uri, const std::string& etag) {
  if (!etag.empty()) return absl::OkStatus();
  return Fault(absl::StatusCode::kUnimplemented, uri, "was not copied by the server");
}

// A multipart upload, begun by its first part. Unless completed it is aborted, as its parts would
// otherwise take up room unseen.
class Upload {
 public:
  Upload(S3Service& service, std::string_view uri) : service_(service), uri_(uri) {}
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  ~Upload() {
    if (id_.empty()) return;
    service_.Call(uri_, &S3Client::AbortMultipartUpload, Make<model::AbortMultipartUploadRequest>())
        .IgnoreError();
  }

  size_t parts() const { return parts_.GetParts().size(); }

  absl::Status Add(std::string& bytes) {
    ABSL_RETURN_IF_ERROR(Begin());
    auto request = Make<model::UploadPartRequest>();
    request.SetPartNumber(parts() + 1);
    ABSL_ASSIGN_OR_RETURN(const auto part,
                          Send(service_, uri_, &S3Client::UploadPart, std::move(request), bytes));
    Record(part.GetETag());
    return absl::OkStatus();
  }

  absl::Status AddCopy(const Entry& from, int64_t offset, int64_t size) {
    ABSL_RETURN_IF_ERROR(Begin());
    auto request = Make<model::UploadPartCopyRequest>();
    request.SetPartNumber(parts() + 1);
    request.SetCopySource(CopySource(from));
    request.SetCopySourceIfMatch(from.version);
    request.SetCopySourceRange(absl::StrCat("bytes=", offset, "-", offset + size - 1));
    ABSL_ASSIGN_OR_RETURN(const auto part, service_.Call(uri_, &S3Client::UploadPartCopy, request));
    ABSL_RETURN_IF_ERROR(CheckCopied(uri_, part.GetCopyPartResult().GetETag()));
    Record(part.GetCopyPartResult().GetETag());
    return absl::OkStatus();
  }

  absl::Status Complete() {
    auto request = Make<model::CompleteMultipartUploadRequest>();
    request.SetMultipartUpload(parts_);
    absl::Status status = service_.Call(uri_, &S3Client::CompleteMultipartUpload, request).status();
    // If the answer was lost, the repeated request finds no upload.
    if (!status.ok() && !(absl::IsAborted(status) && IsInPlace())) return status;
    id_.clear();
    return absl::OkStatus();
  }

 private:
  template <typename Request>
  Request Make() const {
    auto request = RequestFor<Request>(uri_);
    request.SetUploadId(id_);
    return request;
  }

  absl::Status Begin() {
    if (!id_.empty()) return absl::OkStatus();
    auto request = RequestFor<model::CreateMultipartUploadRequest>(uri_);
    request.SetContentType(kContentType);
    request.AddMetadata(kMarkName, mark_);
    ABSL_ASSIGN_OR_RETURN(const auto upload,
                          service_.Call(uri_, &S3Client::CreateMultipartUpload, request));
    id_ = upload.GetUploadId();
    return absl::OkStatus();
  }

  void Record(const std::string& etag) {
    parts_.AddParts(model::CompletedPart().WithPartNumber(parts() + 1).WithETag(etag));
  }

  bool IsInPlace() {
    const auto object =
        service_.Call(uri_, &S3Client::HeadObject, RequestFor<model::HeadObjectRequest>(uri_));
    return object.ok() && object->GetMetadata().contains(kMarkName) &&
           object->GetMetadata().at(kMarkName) == mark_;
  }

  S3Service& service_;
  const std::string uri_;
  const std::string mark_ = UniqueWord();
  std::string id_;
  model::CompletedMultipartUpload parts_;
};

class S3Writer : public BufferedWriter {
 public:
  S3Writer(S3Service& service, std::string_view uri)
      : service_(service), uri_(uri), upload_(service, uri) {}

 private:
  size_t BlockBytes() const override {
    return kFirstPartBytes * (1 + upload_.parts() / kPartsPerSize);
  }

  absl::Status WriteBlock(std::string& block) override { return upload_.Add(block); }

  absl::Status Finish(std::string& rest) override {
    if (upload_.parts() == 0) {
      return Send(service_, uri_, &S3Client::PutObject, RequestFor<model::PutObjectRequest>(uri_),
                  rest)
          .status();
    }
    ABSL_RETURN_IF_ERROR(upload_.Add(rest));
    return upload_.Complete();
  }

  S3Service& service_;
  const std::string uri_;
  Upload upload_;
};

}  // namespace

std::unique_ptr<Writer> MakeS3Writer(S3Service& service, std::string_view uri) {
  return std::make_unique<S3Writer>(service, uri);
}

absl::Status CopyObject(S3Service& service, const Entry& from, std::string_view to) {
  if (from.size <= kCopyPartBytes) {
    auto request = RequestFor<model::CopyObjectRequest>(to);
    request.SetCopySource(CopySource(from));
    ABSL_ASSIGN_OR_RETURN(const auto copy, service.Call(to, &S3Client::CopyObject, request));
    return CheckCopied(to, copy.GetCopyObjectResultDetails().GetETag());
  }
  Upload upload(service, to);
  const int64_t part_bytes = std::max(kCopyPartBytes, from.size / kMaxParts + 1);
  for (int64_t offset = 0; offset < from.size; offset += part_bytes) {
    ABSL_RETURN_IF_ERROR(upload.AddCopy(from, offset, std::min(part_bytes, from.size - offset)));
  }
  return upload.Complete();
}

}  // namespace podring::storage
