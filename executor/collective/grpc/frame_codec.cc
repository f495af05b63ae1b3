#include "executor/collective/grpc/frame_codec.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>

namespace podring {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// A field's number, and its wire type: 5 for 32 bits, and 2 for bytes.
constexpr uint8_t Tag(int field, int wire_type) { return field << 3 | wire_type; }

constexpr std::array kNumberFields = {std::pair(Tag(1, 5), &Frame::Header::round),
                                      std::pair(Tag(2, 5), &Frame::Header::chunk),
                                      std::pair(Tag(3, 5), &Frame::Header::subtree)};
constexpr uint8_t kValuesTag = Tag(4, 2);

}  // namespace

absl::InlinedVector<uint8_t, kMostFrameHeadBytes> EncodeFrameHead(const Frame::Header& header) {
  std::array<uint8_t, kLeastFrameBytes + 4> head{};  // Any 32-bit length fits.
  uint8_t* end = head.data();
  for (const auto& [tag, number] : kNumberFields) {
    *end++ = tag;
    end = CodedOutputStream::WriteLittleEndian32ToArray(header.*number, end);
  }
  *end++ = kValuesTag;
  return {head.data(), CodedOutputStream::WriteVarint32ToArray(header.floats * sizeof(float), end)};
}

std::optional<Frame::Header> DecodeFrameHead(std::span<const uint8_t> message) {
  CodedInputStream input(message.data(), static_cast<int>(message.size()));
  Frame::Header header;
  for (const auto& [tag, number] : kNumberFields) {
    if (!input.ExpectTag(tag) || !input.ReadLittleEndian32(&(header.*number))) return std::nullopt;
  }
  uint64_t bytes = 0;
  if (!input.ExpectTag(kValuesTag) || !input.ReadVarint64(&bytes) ||
      bytes != message.size() - input.CurrentPosition() || bytes % sizeof(float) != 0 ||
      bytes > kChunkFloats * sizeof(float)) {
    return std::nullopt;
  }
  header.floats = bytes / sizeof(float);
  return header;
}

}  // namespace podring
