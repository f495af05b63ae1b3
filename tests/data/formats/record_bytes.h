// The contents of files, made in memory.
#pragma once

#include <zlib.h>

#include <stdexcept>
#include <string>
#include <string_view>

#include "tests/data/samples.h"

namespace podring {

inline std::string Gzipped(std::string_view bytes) {
  z_stream deflater{};
  deflateInit2(&deflater, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&deflater, bytes.size()), '\0');
  deflater.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  deflater.avail_in = bytes.size();
  deflater.next_out = reinterpret_cast<Bytef*>(packed.data());
  deflater.avail_out = packed.size();
  deflate(&deflater, Z_FINISH);
  packed.resize(deflater.total_out);
  deflateEnd(&deflater);
  return packed;
}

inline std::string Encode(NewPartWriter new_writer, const Classified& spec,
                          const Samples& samples) {
  struct MemoryFile : storage::Writer {
    absl::Status Append(std::string_view more) override {
      bytes += more;
      return absl::OkStatus();
    }
    absl::Status Commit() override { return absl::OkStatus(); }

    std::string bytes;
  } file;
  const std::unique_ptr<PartWriter> writer = new_writer(spec.ToSpec(), file).value();
  absl::Status status = writer->Append(samples.ToBatch());
  status.Update(writer->Finish());
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return file.bytes;
}

}  // namespace podring
