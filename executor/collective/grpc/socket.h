#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <utility>

namespace podring {

// A TCP socket that never blocks.
class Socket {
 public:
  // Port 0 stands for any free one. INVALID_ARGUMENT if the port is taken or the host is not this
  // machine.
  static absl::StatusOr<Socket> Listen(const std::string& host, int port);
  // Starts to connect to HOST:PORT. If that fails, so does the first use. Here and in Accept, a
  // connection fails once it has been cut off for somewhat longer than `silence`.
  static Socket Dial(const std::string& address, absl::Duration silence);

  Socket(Socket&& other) noexcept : file_(std::exchange(other.file_, -1)) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  int file() const { return file_; }
  int port() const;
  // A caller, if one waits.
  absl::StatusOr<std::optional<Socket>> Accept(absl::Duration silence) const;
  // Whether the kernel is repeating something that the other machine has not acknowledged. A peer
  // that is merely too busy to read does not cause this.
  bool Unanswered() const;

 private:
  explicit Socket(int file) : file_(file) {}

  void Tune(absl::Duration silence) const;
  void Set(int level, int option, int value) const;

  int file_;
};

}  // namespace podring
