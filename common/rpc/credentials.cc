#include "common/rpc/credentials.h"

#include <absl/strings/str_cat.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>

namespace podring {
namespace {

struct Free {
  void operator()(BIO* text) const { BIO_free(text); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

bool SetName(X509* certificate) {
  X509_NAME* name = X509_get_subject_name(certificate);
  const Owned<X509_EXTENSION> host(X509V3_EXT_conf_nid(
      nullptr, nullptr, NID_subject_alt_name, absl::StrCat("DNS:", kCertificateName).c_str()));
  return X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(kCertificateName),
                                    /*len=*/-1, /*loc=*/-1, /*set=*/0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 && host != nullptr &&
         X509_add_ext(certificate, host.get(), /*loc=*/-1) == 1;
}

bool SelfSign(X509* certificate, EVP_PKEY* key) {
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
         SetName(certificate) && X509_set_pubkey(certificate, key) == 1 &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

Owned<BIO> Reader(std::string_view text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Without this, OpenSSL would ask the terminal about an encrypted key.
int NoPassword(char* /*password*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

Owned<X509> CertificateIn(std::string_view text) {
  return Owned<X509>(PEM_read_bio_X509(Reader(text).get(), nullptr, NoPassword, nullptr));
}

Owned<EVP_PKEY> KeyIn(std::string_view text) {
  return Owned<EVP_PKEY>(PEM_read_bio_PrivateKey(Reader(text).get(), nullptr, NoPassword, nullptr));
}

}  // namespace

absl::StatusOr<std::string> NewJobCredentials() {
  const Owned<EVP_PKEY> key(EVP_EC_gen("P-256"));
  const Owned<X509> certificate(X509_new());
  const Owned<BIO> pem(BIO_new(BIO_s_mem()));
  if (key == nullptr || certificate == nullptr || pem == nullptr ||
      !SelfSign(certificate.get(), key.get()) ||
      PEM_write_bio_X509(pem.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return absl::InternalError(
        absl::StrCat("OpenSSL cannot make the job's certificate: ",
                     absl::NullSafeStringView(ERR_reason_error_string(ERR_get_error()))));
  }
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(pem.get(), &text);
  return std::string(text, size);
}

bool AreJobCredentials(std::string_view credentials) {
  if (credentials.empty()) return false;
  const Owned<X509> certificate = CertificateIn(credentials);
  const Owned<EVP_PKEY> key = KeyIn(credentials);
  return certificate != nullptr && key != nullptr &&
         X509_check_private_key(certificate.get(), key.get()) == 1;
}

bool UseJobCredentials(std::string_view credentials, SSL_CTX* context) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  const Owned<X509> certificate = CertificateIn(credentials);
  return SSL_CTX_use_certificate(context, certificate.get()) == 1 &&
         SSL_CTX_use_PrivateKey(context, KeyIn(credentials).get()) == 1 &&
         X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get()) == 1;
}

}  // namespace podring
