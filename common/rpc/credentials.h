// A job's credentials: one self-signed certificate and its private key, in one PEM text. Every
// process of the job presents that certificate and trusts no other, so holding it is membership.
#pragma once

#include <absl/status/statusor.h>
#include <openssl/types.h>

#include <string>
#include <string_view>

namespace podring {

// The name in every job's certificate. It stands in for addresses, which are not known in advance.
inline constexpr const char* kCertificateName = "podring";

// A fresh secret. It never expires, so the machines' clocks need not agree.
absl::StatusOr<std::string> NewJobCredentials();

// Whether the text holds a certificate and the key that belongs to it.
bool AreJobCredentials(std::string_view credentials);

// Makes both ends of a TLS connection present them, and demand them of the other.
bool UseJobCredentials(std::string_view credentials, SSL_CTX* context);

}  // namespace podring
