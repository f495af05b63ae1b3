#pragma once

#include <nghttp2/nghttp2.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "executor/collective/grpc/tls_connection.h"

namespace podring {

// One end of a gRPC call that streams messages both ways, on a connection of its own. Nothing
// blocks, and all work is done on the caller's thread.
//
// This is gRPC's protocol without gRPC's library, which hands each message between threads and
// copies it several times. That costs more than a small model's step; see docs/benchmarks.md.
class GrpcStream {
 public:
  // Precedes each message on the wire: a flag for compression, and the length.
  static constexpr size_t kPrefixBytes = 5;

  struct Method {
    std::string_view path;
    size_t least_bytes = 0;  // In a message.
    size_t most_bytes = 0;
  };
  using Metadata = std::map<std::string, std::string>;  // Its keys begin with "podring-".

  // A client's end, which calls at once.
  GrpcStream(const TlsContext& context, Socket socket, Method method, Metadata metadata);
  // A server's.
  GrpcStream(const TlsContext& context, Socket socket, Method method)
      : GrpcStream(context, std::move(socket), method, TlsConnection::Role::kServer) {}
  GrpcStream(const GrpcStream&) = delete;
  GrpcStream& operator=(const GrpcStream&) = delete;

  TlsConnection& connection() { return connection_; }
  // The call is over, or broke the protocol, or was for another method.
  bool failed() const { return failed_ || connection_.failed(); }
  // What to poll for before Serve or Flush can get further.
  pollfd Awaited() const;
  // Handles what has arrived, up to the end of a message, and acknowledges it.
  void Serve();

  // Whether the client has called the method, and with what.
  bool called() const { return call_ != 0; }
  const Metadata& metadata() const { return metadata_; }
  // A server accepts the call, after which it may send.
  void Answer();
  bool answered() const { return answered_; }

  // The message is `head` and then `body`. Returns false if there is no room yet.
  bool TrySend(Bytes head, Bytes body);
  // Returns whether all messages have left.
  bool Flush();
  bool holds_messages() const { return holds_messages_; }
  // Whether all have left, and there is room for another.
  bool Idle();

  // The oldest message, valid until Pop. Its prefix is aligned as by malloc.
  std::optional<Bytes> Peek();
  void Pop() { arrived_ = 0; }

 private:
  struct Callbacks;
  using Session = std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)>;

  GrpcStream(const TlsContext& context, Socket socket, Method method, TlsConnection::Role role);

  Session NewSession(TlsConnection::Role role);
  bool MakeRoom(size_t bytes);
  void Send();
  // Of the oldest message with its prefix, as far as is known.
  size_t MissingBytes() const;

  Method method_;
  Metadata metadata_;
  TlsConnection connection_;
  bool failed_ = false;
  bool names_method_ = false;
  int32_t call_ = 0;  // Its stream's id.
  bool answered_ = false;
  std::array<Bytes, 3> unsent_;  // Within TrySend.
  bool holds_messages_ = false;
  bool owes_frames_ = true;  // Of HTTP/2's own, which the connection has yet to take.
  std::vector<uint8_t> message_;
  size_t arrived_ = 0;  // Of its bytes.
  Session session_;
};

}  // namespace podring
