#pragma once

#include <nghttp2/nghttp2.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "executor/collective/grpc/tls_connection.h"

namespace podring {

// One end of a gRPC call whose client streams messages, on a connection of its own. Nothing blocks,
// and all work is done on the caller's thread.
//
// This is gRPC's protocol without gRPC's library, which hands each message between threads and
// copies it several times. That costs more than a small model's step.
class GrpcStream {
 public:
  // Precedes each message on the wire: a flag for compression, and the length.
  static constexpr size_t kPrefixBytes = 5;

  struct Method {
    std::string path;
    size_t most_bytes = 0;  // In a message.
  };

  GrpcStream(const TlsContext& context, Socket socket, TlsConnection::Role role, Method method);
  GrpcStream(const GrpcStream&) = delete;
  GrpcStream& operator=(const GrpcStream&) = delete;

  const TlsConnection& connection() const { return connection_; }
  // The call is over, or broke the protocol, or was for another method.
  bool failed() const { return failed_ || connection_.failed(); }

  // Handles what has arrived, up to the end of a message, and answers it.
  void Serve();

  // A client's. The message is `head` and then `body`. Returns false if there is no room yet.
  bool TrySend(Bytes head, Bytes body);
  // Returns whether all messages have left.
  bool Flush() { return connection_.Flush() && !failed_; }
  // Whether all have left, and there is room for another.
  bool Idle();

  // A server's. Whether the client has called the method.
  bool called() const { return call_ != 0; }
  // The oldest message, valid until Pop. Its prefix is aligned as by malloc.
  std::optional<Bytes> Peek();
  void Pop();

 private:
  struct Callbacks;
  using Session = std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)>;

  Session NewSession(TlsConnection::Role role);
  void Call();
  bool MakeRoom(size_t bytes);
  void Send();
  std::optional<Bytes> WholeMessage();

  Method method_;
  TlsConnection connection_;
  bool failed_ = false;
  int32_t call_ = 0;             // Its stream's id.
  std::array<Bytes, 3> unsent_;  // Within TrySend.
  std::vector<uint8_t> arrived_;
  Session session_;
};

}  // namespace podring
