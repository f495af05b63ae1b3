#include "executor/collective/grpc/stream.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "common/rpc/credentials.h"

namespace podring {
namespace {

constexpr size_t kFrameHeaderBytes = 9;
// More than HTTP/2 adds to a message.
constexpr size_t kFramingBytes = 256;
constexpr uint32_t kMostDataBytes = 1 << 20;
constexpr std::string_view kMetadataPrefix = "podring-";

std::string_view AsText(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv HeaderField(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

size_t LengthIn(Bytes prefix) {
  uint32_t length = 0;
  std::memcpy(&length, &prefix[1], sizeof(length));
  return ntohl(length);
}

}  // namespace

struct GrpcStream::Callbacks {
  static GrpcStream& Of(void* stream) { return *static_cast<GrpcStream*>(stream); }

  static nghttp2_ssize SendControl(nghttp2_session* /*session*/, const uint8_t* bytes, size_t size,
                                   int /*flags*/, void* stream) {
    TlsConnection& connection = Of(stream).connection_;
    Of(stream).owes_frames_ = !connection.MakeRoom(size);
    if (Of(stream).owes_frames_) return NGHTTP2_ERR_WOULDBLOCK;
    connection.Write({bytes, size});
    return static_cast<nghttp2_ssize>(size);
  }

  static nghttp2_ssize SizeData(nghttp2_session* /*session*/, int32_t /*id*/, uint8_t* /*buffer*/,
                                size_t most, uint32_t* flags, nghttp2_data_source* /*source*/,
                                void* stream) {
    size_t left = 0;
    for (const Bytes piece : Of(stream).unsent_) left += piece.size();
    if (left == 0) return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return static_cast<nghttp2_ssize>(std::min(left, most));
  }

  static int SendData(nghttp2_session* /*session*/, nghttp2_frame* /*frame*/, const uint8_t* header,
                      size_t size, nghttp2_data_source* /*source*/, void* stream) {
    TlsConnection& connection = Of(stream).connection_;
    connection.Write({header, kFrameHeaderBytes});
    for (Bytes& piece : Of(stream).unsent_) {
      const size_t count = std::min(size, piece.size());
      connection.Write(piece.first(count));
      piece = piece.subspan(count);
      size -= count;
    }
    return 0;
  }

  // One frame for each message, where the peer allows it.
  static nghttp2_ssize MostData(nghttp2_session* /*session*/, uint8_t /*type*/, int32_t /*id*/,
                                int32_t /*session_window*/, int32_t /*stream_window*/,
                                uint32_t /*most_in_frame*/, void* stream) {
    return std::ssize(Of(stream).message_);
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                      void* stream) {
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    GrpcStream& self = Of(stream);
    const std::string_view key = AsText(name, name_size);
    if (key == ":path") self.names_method_ = AsText(value, value_size) == self.method_.path;
    if (key.starts_with(kMetadataPrefix)) self.metadata_.emplace(key, AsText(value, value_size));
    return 0;
  }

  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* stream) {
    if (frame->hd.type != NGHTTP2_HEADERS) return 0;
    GrpcStream& self = Of(stream);
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) {
      self.answered_ = true;
      return 0;
    }
    if (self.called() || !self.names_method_) return NGHTTP2_ERR_CALLBACK_FAILURE;
    self.call_ = frame->hd.stream_id;
    return 0;
  }

  // Serve has read the bytes to their place, unless HTTP/2's framing came before them.
  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t /*id*/,
                    const uint8_t* bytes, size_t size, void* stream) {
    GrpcStream& self = Of(stream);
    uint8_t* place = &self.message_[self.arrived_];
    if (bytes != place) std::memmove(place, bytes, size);
    self.arrived_ += size;
    if (self.arrived_ < kPrefixBytes) return 0;
    const size_t length = LengthIn(self.message_);
    const bool fits = self.method_.least_bytes <= length && length <= self.method_.most_bytes;
    if (self.message_[0] == 0 && fits) return 0;
    self.arrived_ = 0;
    return NGHTTP2_ERR_CALLBACK_FAILURE;
  }

  static int OnClose(nghttp2_session* /*session*/, int32_t /*id*/, uint32_t /*code*/,
                     void* stream) {
    Of(stream).failed_ = true;
    return 0;
  }
};

GrpcStream::GrpcStream(const TlsContext& context, Socket socket, Method method,
                       TlsConnection::Role role)
    : method_(method),
      connection_(context, std::move(socket), role),
      message_(kPrefixBytes + method.most_bytes),
      session_(NewSession(role)) {
  // The widest windows, since TCP holds a sender back already.
  const std::array settings = {
      nghttp2_settings_entry{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE},
      nghttp2_settings_entry{NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMostDataBytes}};
  failed_ = nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(),
                                    settings.size()) != 0 ||
            nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE,
                                                  /*stream_id=*/0, NGHTTP2_MAX_WINDOW_SIZE) != 0;
}

GrpcStream::GrpcStream(const TlsContext& context, Socket socket, Method method, Metadata metadata)
    : GrpcStream(context, std::move(socket), method, TlsConnection::Role::kClient) {
  metadata_ = std::move(metadata);
  std::vector headers = {
      HeaderField(":method", "POST"),     HeaderField(":scheme", "https"),
      HeaderField(":path", method_.path), HeaderField(":authority", kCertificateName),
      HeaderField("te", "trailers"),      HeaderField("content-type", "application/grpc")};
  for (const auto& [key, value] : metadata_) headers.push_back(HeaderField(key, value));
  const nghttp2_data_provider2 messages = {.read_callback = Callbacks::SizeData};
  call_ = nghttp2_submit_request2(session_.get(), nullptr, headers.data(), headers.size(),
                                  &messages, nullptr);
  if (call_ < 0) failed_ = true;
  Serve();
}

GrpcStream::Session GrpcStream::NewSession(TlsConnection::Role role) {
  nghttp2_session_callbacks* callbacks = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
  nghttp2_session_callbacks_set_send_callback2(callbacks, Callbacks::SendControl);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, Callbacks::SendData);
  nghttp2_session_callbacks_set_data_source_read_length_callback2(callbacks, Callbacks::MostData);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::OnFrame);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnData);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnClose);
  nghttp2_session* session = nullptr;
  const int error = role == TlsConnection::Role::kClient
                        ? nghttp2_session_client_new(&session, callbacks, this)
                        : nghttp2_session_server_new(&session, callbacks, this);
  nghttp2_session_callbacks_del(callbacks);
  if (error != 0) throw std::bad_alloc();
  return {session, nghttp2_session_del};
}

void GrpcStream::Answer() {
  const std::array headers = {HeaderField(":status", "200"),
                              HeaderField("content-type", "application/grpc")};
  const nghttp2_data_provider2 messages = {.read_callback = Callbacks::SizeData};
  answered_ = owes_frames_ = true;
  if (nghttp2_submit_response2(session_.get(), call_, headers.data(), headers.size(), &messages) !=
      0) {
    failed_ = true;
  }
  Serve();
}

pollfd GrpcStream::Awaited() const {
  return failed() ? pollfd{.fd = -1} : connection_.Awaited(/*reads=*/MissingBytes() > 0);
}

size_t GrpcStream::MissingBytes() const {
  const size_t length = arrived_ < kPrefixBytes ? method_.least_bytes : LengthIn(message_);
  return kPrefixBytes + length - arrived_;
}

// It never reads past the end of a message, so that one can be decrypted where it stays.
void GrpcStream::Serve() {
  // Most of an executor's links are like this at any time, and their sessions are out of the cache.
  if (connection_.quiet() && !owes_frames_ && connection_.flushed()) return;
  while (!failed_ && MissingBytes() > 0) {
    const Bytes bytes = connection_.Read(std::span(message_).subspan(arrived_, MissingBytes()));
    if (bytes.empty()) break;
    if (nghttp2_session_mem_recv2(session_.get(), bytes.data(), bytes.size()) < 0) failed_ = true;
  }
  Send();
  if (!holds_messages_) connection_.Flush();  // Otherwise it would cut their batch short.
}

bool GrpcStream::Flush() {
  if (holds_messages_) holds_messages_ = !connection_.Flush() || failed_;
  return !holds_messages_;
}

void GrpcStream::Send() {
  if (!failed_ && nghttp2_session_send(session_.get()) != 0) failed_ = true;
}

bool GrpcStream::MakeRoom(size_t bytes) {
  nghttp2_session* session = session_.get();
  const int32_t window = std::min(nghttp2_session_get_remote_window_size(session),
                                  nghttp2_session_get_stream_remote_window_size(session, call_));
  return !failed_ && std::cmp_greater_equal(window, kPrefixBytes + bytes) &&
         connection_.MakeRoom(bytes + kFramingBytes) && nghttp2_session_want_write(session) == 0;
}

bool GrpcStream::Idle() { return connection_.flushed() && MakeRoom(method_.most_bytes); }

bool GrpcStream::TrySend(Bytes head, Bytes body) {
  const size_t size = head.size() + body.size();
  if (!MakeRoom(size)) return false;
  std::array<uint8_t, kPrefixBytes> prefix{};
  const uint32_t length = htonl(size);
  std::memcpy(&prefix[1], &length, sizeof(length));
  unsent_ = {prefix, head, body};
  nghttp2_session_resume_data(session_.get(), call_);
  Send();
  if (!std::ranges::all_of(std::exchange(unsent_, {}), &Bytes::empty)) failed_ = true;
  holds_messages_ = true;
  return !failed_;
}

std::optional<Bytes> GrpcStream::Peek() {
  if (MissingBytes() > 0 && !connection_.quiet()) Serve();
  if (MissingBytes() > 0) return std::nullopt;
  return Bytes(message_).subspan(kPrefixBytes, arrived_ - kPrefixBytes);
}

}  // namespace podring
