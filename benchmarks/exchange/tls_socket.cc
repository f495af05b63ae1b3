#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <openssl/bio.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <memory>
#include <string>

#include "benchmarks/exchange/swap.h"
#include "common/rpc/credentials.h"

namespace podring::exchange {
namespace {

using OwnedBio = std::unique_ptr<BIO, decltype(&BIO_free_all)>;

OwnedBio AcceptSocket(const Rendezvous& rendezvous) {
  const OwnedBio listener(BIO_new_accept(absl::StrCat(rendezvous.host, ":0").c_str()),
                          BIO_free_all);
  // The first call binds, and the second accepts.
  ABSL_QCHECK_EQ(BIO_do_accept(listener.get()), 1) << "cannot listen on " << rendezvous.host;
  rendezvous.Publish("address",
                     absl::StrCat(rendezvous.host, ":", BIO_get_accept_port(listener.get())));
  ABSL_QCHECK_EQ(BIO_do_accept(listener.get()), 1);
  return {BIO_pop(listener.get()), BIO_free_all};
}

OwnedBio DialSocket(const Rendezvous& rendezvous) {
  const std::string address = rendezvous.Await("address");
  OwnedBio socket(BIO_new_connect(address.c_str()), BIO_free_all);
  ABSL_QCHECK_EQ(BIO_do_connect(socket.get()), 1) << "cannot connect to " << address;
  return socket;
}

class TlsSocket : public Connection {
 public:
  TlsSocket(const Rendezvous& rendezvous, size_t batch_bytes) : batch_bytes_(batch_bytes) {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                    SSL_CTX_free);
    ABSL_QCHECK(UseJobCredentials(rendezvous.Credentials(), context.get()) &&
                SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256") == 1 &&
                SSL_CTX_set_num_tickets(context.get(), 0) == 1);
    session_.reset(SSL_new(context.get()));

    const bool serves = rendezvous.rank == 0;
    OwnedBio socket = serves ? AcceptSocket(rendezvous) : DialSocket(rendezvous);
    const int file = BIO_get_fd(socket.get(), nullptr);
    // OpenSSL by itself makes a system call for each record. The buffers hold a batch when sealed.
    wire_ = BIO_push(BIO_new(BIO_f_buffer()), socket.release());
    ABSL_QCHECK_EQ(BIO_set_buffer_size(wire_, batch_bytes + batch_bytes / 64), 1);
    SSL_set_bio(session_.get(), wire_, wire_);
    ABSL_QCHECK_EQ(BIO_set_tcp_ndelay(file, 1), 1);
    ABSL_QCHECK_EQ((serves ? SSL_accept : SSL_connect)(session_.get()), 1);
    ABSL_QCHECK_EQ(BIO_socket_nbio(file, 1), 1);
  }

  void Swap(std::span<const std::byte> outgoing, std::span<std::byte> incoming) override {
    for (bool flushed = true; !outgoing.empty() || !flushed || !incoming.empty();) {
      if (flushed && !outgoing.empty()) outgoing = outgoing.subspan(Seal(outgoing));
      flushed = BIO_flush(wire_) == 1;
      incoming = incoming.subspan(Receive(incoming));
    }
  }

 private:
  // One batch, into an empty buffer.
  size_t Seal(std::span<const std::byte> bytes) {
    size_t count = std::min(bytes.size(), batch_bytes_);
    ABSL_QCHECK_EQ(SSL_write_ex(session_.get(), bytes.data(), count, &count), 1);
    return count;
  }

  // What has arrived, up to about a batch.
  size_t Receive(std::span<std::byte> room) {
    size_t total = 0;
    for (size_t count = 0; total < std::min(room.size(), batch_bytes_); total += count) {
      if (SSL_read_ex(session_.get(), &room[total], room.size() - total, &count) == 1) continue;
      ABSL_QCHECK_EQ(SSL_get_error(session_.get(), 0), SSL_ERROR_WANT_READ)
          << "the other rank has left";
      break;
    }
    return total;
  }

  size_t batch_bytes_;
  std::unique_ptr<SSL, decltype(&SSL_free)> session_{nullptr, SSL_free};
  BIO* wire_ = nullptr;  // The session owns it.
};

}  // namespace

std::unique_ptr<Connection> ConnectByTls(const Rendezvous& rendezvous, size_t batch_bytes) {
  return std::make_unique<TlsSocket>(rendezvous, batch_bytes);
}

}  // namespace podring::exchange
