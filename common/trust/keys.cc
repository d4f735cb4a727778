#include "common/trust/keys.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <array>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "common/trust/openssl.h"

namespace millrace {
namespace {

constexpr int kSecretBytes = 32;

// Our threads and gRPC's may still use OpenSSL while the process exits, and its clean-up would free
// their state under them. Only the very first call into OpenSSL can turn that off.
[[gnu::constructor]] void KeepOpenSslUntilTheEnd() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

template <typename T>
std::string ToDer(int (*encode)(const T*, unsigned char**), const T* object) {
  std::string der(std::max(encode(object, nullptr), 0), '\0');
  auto* at = reinterpret_cast<unsigned char*>(der.data());
  encode(object, &at);
  return der;
}

bool AddExtension(X509* certificate, int kind, const std::string& value) {
  const openssl::Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

bool Certify(X509* certificate, EVP_PKEY* key) {
  X509_NAME* const name = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
         X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
                                    openssl::BytesOf(kCertifiedName),
                                    static_cast<int>(kCertifiedName.size()), -1, 0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 && X509_set_pubkey(certificate, key) == 1 &&
         AddExtension(certificate, NID_subject_alt_name, absl::StrCat("DNS:", kCertifiedName)) &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

absl::Status CutOrAltered() {
  ERR_clear_error();
  return Error(EINVAL, "has been cut short or altered: copy the file again");
}

}  // namespace

absl::StatusOr<KeyAndCertificate> MakeKeyAndCertificate() {
  std::array<unsigned char, kSecretBytes> secret{};
  const openssl::PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const openssl::Certificate certificate(X509_new());
  if (RAND_priv_bytes(secret.data(), kSecretBytes) != 1 || key == nullptr ||
      certificate == nullptr || !Certify(certificate.get(), key.get())) {
    return openssl::Failure(EIO, "cannot make the cluster's key");
  }
  return KeyAndCertificate{.key = absl::Base64Escape(std::string(secret.begin(), secret.end()) +
                                                     ToDer(i2d_PrivateKey, key.get())),
                           .certificate = absl::Base64Escape(ToDer(i2d_X509, certificate.get()))};
}

absl::StatusOr<std::string> DecodeCertificate(std::string_view text) {
  std::string der;
  if (absl::Base64Unescape(text, &der) && openssl::ParseCertificate(der) != nullptr) return der;
  return CutOrAltered();
}

absl::StatusOr<ClusterKey> ClusterKey::Decode(std::string_view key, std::string_view certificate) {
  ClusterKey result;
  std::string bytes;
  if (!absl::Base64Unescape(key, &bytes) || bytes.size() <= kSecretBytes) return CutOrAltered();
  result.secret_ = bytes.substr(0, kSecretBytes);
  result.private_key_ = bytes.substr(kSecretBytes);
  ASSIGN_OR_RETURN(result.certificate_, DecodeCertificate(certificate));
  const openssl::PrivateKey private_key = openssl::ParsePrivateKey(result.private_key_);
  if (private_key == nullptr) return CutOrAltered();
  if (X509_check_private_key(openssl::ParseCertificate(result.certificate_).get(),
                             private_key.get()) != 1) {
    ERR_clear_error();
    return Error(EINVAL, "does not belong to the certificate");
  }
  return result;
}

std::string ClusterKey::SecretFor(std::string_view purpose) const {
  return HmacSha256(secret_, purpose);
}

std::string HmacSha256(std::string_view secret, std::string_view message) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> tag{};
  CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
             openssl::BytesOf(message), message.size(), tag.data(), nullptr) != nullptr);
  return {tag.begin(), tag.end()};
}

std::string ToPem(std::string_view label, std::string_view der) {
  constexpr size_t kBytesPerLine = 48;
  std::string pem = absl::StrCat("-----BEGIN ", label, "-----\n");
  for (size_t at = 0; at < der.size(); at += kBytesPerLine) {
    absl::StrAppend(&pem, absl::Base64Escape(der.substr(at, kBytesPerLine)), "\n");
  }
  return absl::StrCat(pem, "-----END ", label, "-----\n");
}

}  // namespace millrace
