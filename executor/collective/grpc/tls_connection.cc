#include "executor/collective/grpc/tls_connection.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/rpc/credentials.h"

namespace podring {
namespace {

// The most that one system call moves: 1 MiB of floats with their framing. A link touches only as
// much of its buffers as it fills.
constexpr size_t kWireBytes = 1056 << 10;
// More than TLS adds to any write that fits.
constexpr size_t kSealBytes = 512;

constexpr std::array<uint8_t, 3> kHttp2Protocol = {2, 'h', '2'};

int ChooseHttp2(SSL* /*session*/, const uint8_t** chosen, uint8_t* size, const uint8_t* offered,
                unsigned offered_size, void* /*context*/) {
  const int outcome =
      SSL_select_next_proto(const_cast<uint8_t**>(chosen), size, kHttp2Protocol.data(),
                            kHttp2Protocol.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

absl::StatusOr<TlsContext> NewTlsContext(std::string_view credentials) {
  TlsContext context(SSL_CTX_new(TLS_method()));
  SSL_CTX* const settings = context.get();
  if (settings == nullptr || !UseJobCredentials(credentials, settings) ||
      SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) != 1 ||
      // The cheapest that TLS 1.3 has, on a CPU with AES instructions.
      SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256") != 1 ||
      SSL_CTX_set_num_tickets(settings, 0) != 1 ||
      SSL_CTX_set_alpn_protos(settings, kHttp2Protocol.data(), kHttp2Protocol.size()) != 0) {
    return absl::InternalError("OpenSSL cannot set up TLS with the job's credentials");
  }
  SSL_CTX_set_alpn_select_cb(settings, ChooseHttp2, nullptr);
  return context;
}

TlsConnection::TlsConnection(const TlsContext& context, Socket socket, Role role)
    : socket_(std::move(socket)), session_(SSL_new(context.get())) {
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  if (session_ == nullptr || BIO_new_bio_pair(&inner, kWireBytes, &outer, kWireBytes) != 1) {
    throw std::bad_alloc();
  }
  wire_.reset(outer);
  SSL_set_bio(session_.get(), inner, inner);
  (role == Role::kClient ? SSL_set_connect_state : SSL_set_accept_state)(session_.get());
}

bool TlsConnection::flushed() const { return unsealed_ == 0 && BIO_ctrl_pending(wire_.get()) == 0; }

pollfd TlsConnection::Awaited(bool reads) const {
  const auto events = static_cast<int16_t>((reads ? POLLIN : 0) | (flushed() ? 0 : POLLOUT));
  return {.fd = failed_ || events == 0 ? -1 : socket_.file(), .events = events};
}

Bytes TlsConnection::Read(std::span<uint8_t> room) {
  while (!failed_ && (!drained_ || Receive())) {
    size_t size = 0;
    drained_ = SSL_read_ex(session_.get(), room.data(), room.size(), &size) != 1;
    if (!drained_) return room.first(size);
    failed_ = SSL_want_read(session_.get()) == 0;
    if (failed_) ERR_clear_error();  // Or the thread's next user of OpenSSL would find it.
  }
  return {};
}

bool TlsConnection::MakeRoom(size_t bytes) {
  if (!HasRoom(bytes) && writable_) Transmit();
  return HasRoom(bytes);
}

bool TlsConnection::HasRoom(size_t bytes) const {
  return !failed_ && SSL_is_init_finished(session_.get()) == 1 &&
         BIO_ctrl_get_write_guarantee(SSL_get_wbio(session_.get())) >=
             unsealed_ + bytes + kSealBytes;
}

void TlsConnection::Write(Bytes bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), outgoing_.size() - unsealed_);
    std::copy_n(bytes.begin(), count, outgoing_.begin() + unsealed_);
    bytes = bytes.subspan(count);
    if (unsealed_ += count; unsealed_ == outgoing_.size()) Seal();
  }
}

bool TlsConnection::Flush() {
  if (unsealed_ > 0) Seal();
  Transmit();
  return !failed_ && flushed();
}

void TlsConnection::Seal() {
  const auto size = static_cast<int>(std::exchange(unsealed_, 0));
  if (SSL_write(session_.get(), outgoing_.data(), size) != size) failed_ = true;
}

void TlsConnection::Transmit() {
  char* bytes = nullptr;
  while (!failed_ && BIO_ctrl_pending(wire_.get()) > 0) {
    const int size = BIO_nread0(wire_.get(), &bytes);
    const ssize_t sent = send(socket_.file(), bytes, size, MSG_NOSIGNAL);
    writable_ = sent == size;
    if (sent < 0) return NoteSocketError();
    BIO_nread(wire_.get(), &bytes, static_cast<int>(sent));
    readable_ = true;
    if (!writable_) return;
  }
}

// The session has used up its buffer whenever it asks for more.
bool TlsConnection::Receive() {
  if (failed_ || !readable_) return false;
  char* room = nullptr;
  const int size = BIO_nwrite0(wire_.get(), &room);
  const ssize_t received = recv(socket_.file(), room, size, 0);
  readable_ = received == size;
  writable_ |= received > 0;
  if (received > 0) return BIO_nwrite(wire_.get(), &room, static_cast<int>(received)) > 0;
  if (received == 0) failed_ = true;
  NoteSocketError();
  return false;
}

void TlsConnection::NoteSocketError() {
  if (errno != EAGAIN && errno != EINTR) failed_ = true;
}

}  // namespace podring
