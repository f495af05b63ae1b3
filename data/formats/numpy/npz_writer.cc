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

// Stores the arrays unpacked, as np.savez does. All but the first wait in memory for it to end.
class NpzWriter final : public PartWriter {
 public:
  NpzWriter(PartSpec spec, storage::Writer& file)
      : spec_(std::move(spec)), file_(file), waiting_(spec_.fields.size()) {
    if (zip_ == nullptr) throw std::bad_alloc();
  }
  // Freeing an archive would otherwise complete it.
  ~NpzWriter() override { status_ = absl::CancelledError(); }

  absl::Status Start() {
    archive_write_set_format_zip(zip_.get());
    archive_write_zip_set_compression_store(zip_.get());
    archive_write_set_bytes_per_block(zip_.get(), 0);
    ABSL_RETURN_IF_ERROR(Check(archive_write_open(zip_.get(), this, nullptr, OnWrite, nullptr)));
    return BeginField(0);
  }

  absl::Status Append(const Batch& batch) override {
    for (size_t i = 1; i < waiting_.size(); ++i) {
      waiting_[i].insert(waiting_[i].end(), batch.fields[i].bytes.begin(),
                         batch.fields[i].bytes.end());
    }
    return Write(std::as_bytes(std::span(batch.fields[0].bytes)));
  }

  absl::Status Finish() override {
    for (size_t i = 1; i < waiting_.size(); ++i) {
      ABSL_RETURN_IF_ERROR(BeginField(i));
      ABSL_RETURN_IF_ERROR(Write(std::as_bytes(std::span(waiting_[i]))));
    }
    ABSL_RETURN_IF_ERROR(Begin(kNpzChannelsFirst, NpyHeader("|u1", std::array<int64_t, 1>{0}), 0));
    return Check(archive_write_close(zip_.get()));
  }

 private:
  absl::Status BeginField(size_t index) {
    const auto& [name, type] = spec_.fields[index];
    std::vector<int64_t> dims = type.dims;
    dims.insert(dims.begin(), spec_.samples);
    const char* kind = type.dtype == DType::kUInt8     ? "|u"
                       : type.dtype == DType::kFloat32 ? "<f"
                                                       : "<i";
    return Begin(!spec_.classified() ? name
                 : index == 0        ? "x"
                                     : "y",
                 NpyHeader(absl::StrCat(kind, SizeOf(type.dtype)), dims),
                 spec_.samples * type.bytes());
  }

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

  PartSpec spec_;
  storage::Writer& file_;
  absl::Status status_;                        // Of the file.
  std::vector<std::vector<uint8_t>> waiting_;  // By field.
  std::unique_ptr<archive, decltype(&archive_write_free)> zip_{archive_write_new(),
                                                               archive_write_free};
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewNpzWriter(const PartSpec& spec,
                                                         storage::Writer& file) {
  auto writer = std::make_unique<NpzWriter>(spec, file);
  ABSL_RETURN_IF_ERROR(writer->Start());
  return writer;
}

}  // namespace podring
