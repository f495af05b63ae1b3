#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/numpy/npy_header.h"
#include "data/formats/numpy/npz_archive.h"
#include "data/formats/numpy/numpy.h"

namespace podring {
namespace {

// Stores the arrays unpacked, as np.savez does. The labels wait in memory for the features to end.
class NpzWriter final : public PartWriter {
 public:
  explicit NpzWriter(storage::Writer& file) : file_(file) {
    if (zip_ == nullptr) throw std::bad_alloc();
  }
  // Freeing an archive would otherwise complete it.
  ~NpzWriter() override { status_ = absl::CancelledError(); }

  absl::Status Start(const PartSpec& spec) {
    archive_write_set_format_zip(zip_.get());
    archive_write_zip_set_compression_store(zip_.get());
    archive_write_set_bytes_per_block(zip_.get(), 0);
    ABSL_RETURN_IF_ERROR(Check(archive_write_open(zip_.get(), this, nullptr, OnWrite, nullptr)));
    const Shape& shape = spec.shape;
    const std::array<int64_t, 4> dims = {spec.samples, shape.channels, shape.height, shape.width};
    return Begin("x", NpyHeader(spec.type == ValueType::kByte ? "|u1" : "<f4", dims),
                 spec.samples * shape.size() * SizeOf(spec.type));
  }

  absl::Status Append(const Samples& samples) override {
    labels_.insert(labels_.end(), samples.labels.begin(), samples.labels.end());
    return Write(std::as_bytes(std::span(samples.values)));
  }

  absl::Status Finish() override {
    const std::span<const std::byte> labels = std::as_bytes(std::span(labels_));
    ABSL_RETURN_IF_ERROR(
        Begin("y", NpyHeader("<i4", std::array<int64_t, 1>{std::ssize(labels_)}), labels.size()));
    ABSL_RETURN_IF_ERROR(Write(labels));
    ABSL_RETURN_IF_ERROR(Begin(kNpzChannelsFirst, NpyHeader("|u1", std::array<int64_t, 1>{0}), 0));
    return Check(archive_write_close(zip_.get()));
  }

 private:
  absl::Status Begin(std::string_view name, const std::string& header, int64_t data_bytes) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> member(archive_entry_new(),
                                                                               archive_entry_free);
    archive_entry_set_pathname(member.get(), absl::StrCat(name, ".npy").c_str());
    archive_entry_set_mode(member.get(), AE_IFREG | 0644);
    archive_entry_set_size(member.get(), std::ssize(header) + data_bytes);
    ABSL_RETURN_IF_ERROR(Check(archive_write_header(zip_.get(), member.get())));
    return Write(std::as_bytes(std::span(header)));
  }

  absl::Status Write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const la_ssize_t count = archive_write_data(zip_.get(), bytes.data(), bytes.size());
      ABSL_RETURN_IF_ERROR(Check(count));
      if (count == 0) return absl::InternalError("a .npz file got more samples than it declared");
      bytes = bytes.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status Check(la_ssize_t result) const {
    if (result >= 0 || !status_.ok()) return status_;
    return absl::InternalError(absl::StrCat(
        "cannot write a .npz file: ", absl::NullSafeStringView(archive_error_string(zip_.get()))));
  }

  static la_ssize_t OnWrite(archive* /*zip*/, void* context, const void* data, size_t size) {
    NpzWriter& self = *static_cast<NpzWriter*>(context);
    if (self.status_.ok()) self.status_ = self.file_.Append({static_cast<const char*>(data), size});
    return self.status_.ok() ? static_cast<la_ssize_t>(size) : ARCHIVE_FATAL;
  }

  storage::Writer& file_;
  absl::Status status_;  // Of the file.
  std::vector<int32_t> labels_;
  std::unique_ptr<archive, decltype(&archive_write_free)> zip_{archive_write_new(),
                                                               archive_write_free};
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewNpzWriter(const PartSpec& spec,
                                                         storage::Writer& file) {
  auto writer = std::make_unique<NpzWriter>(file);
  ABSL_RETURN_IF_ERROR(writer->Start(spec));
  return writer;
}

}  // namespace podring
