#pragma once

#include <absl/status/statusor.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "executor/collective/grpc/socket.h"

namespace podring {

using Bytes = std::span<const uint8_t>;

struct FreeTls {
  void operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
  void operator()(SSL* session) const { SSL_free(session); }
  void operator()(BIO* buffers) const { BIO_free(buffers); }
};

using TlsContext = std::unique_ptr<SSL_CTX, FreeTls>;

// For HTTP/2 between holders of a job's credentials.
absl::StatusOr<TlsContext> NewTlsContext(std::string_view credentials);

// Mutual TLS that never blocks. Records are filled before they are sealed, and many go into one
// system call.
class TlsConnection {
 public:
  enum class Role { kClient, kServer };

  TlsConnection(const TlsContext& context, Socket socket, Role role);

  const Socket& socket() const { return socket_; }
  // Closed, broken, or to a stranger.
  bool failed() const { return failed_; }
  // Whether the kernel has all that was written.
  bool flushed() const;
  // What to poll for before another Read or Flush can get further.
  pollfd Awaited(bool reads) const;

  // Whether Read should ask the socket. After finding it empty, Read spares that system call until
  // it is told so, or has sent a batch.
  void ExpectInput(bool expected) { readable_ = expected; }
  // Whether Read is sure to find nothing.
  bool quiet() const { return drained_ && !readable_; }
  // Fills as much of `room` as has arrived, and returns that. This also does the handshake.
  Bytes Read(std::span<uint8_t> room);
  // Whether Write may take this many bytes now.
  bool MakeRoom(size_t bytes);
  void Write(Bytes bytes);
  // Returns flushed().
  bool Flush();

 private:
  using Record = std::array<uint8_t, SSL3_RT_MAX_PLAIN_LENGTH>;

  bool HasRoom(size_t bytes) const;
  void Seal();
  void Transmit();
  bool Receive();
  void NoteSocketError();

  Socket socket_;
  std::unique_ptr<SSL, FreeTls> session_;
  std::unique_ptr<BIO, FreeTls> wire_;  // The socket's end of the session's buffers.
  bool failed_ = false;
  bool drained_ = false;  // The session has used up all that was received.
  bool readable_ = true;
  bool writable_ = true;  // False from a full socket until the next Flush, or a batch has arrived.
  size_t unsealed_ = 0;
  alignas(64) Record outgoing_;
};

}  // namespace podring
