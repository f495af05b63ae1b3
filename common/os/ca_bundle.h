#pragma once

#include <unistd.h>

#include <cstdlib>

namespace podring {

// The file of the authorities that HTTPS trusts: SSL_CERT_FILE, or else the system's. libcurl
// itself knows only a path in the environment that it came from. Null if that has to do.
inline const char* CaBundle() {
  if (const char* chosen = std::getenv("SSL_CERT_FILE"); chosen != nullptr && *chosen != '\0') {
    return chosen;
  }
  for (const char* usual :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (access(usual, R_OK) == 0) return usual;
  }
  return nullptr;
}

}  // namespace podring
