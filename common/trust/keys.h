// A cluster's secrets, and its certificate.
//
// The *key* is 32 random bytes, under which tokens and grants are signed, followed by the private
// half of the certificate. The certificate signs itself, and clients trust it and nothing else. It
// names no host and never expires, so that neither a new address nor a wrong clock locks anybody
// out.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace {

// What the certificate has in place of a host's name.
inline constexpr std::string_view kCertifiedName = "millrace";

// Both in base64, as configuration files have them.
struct KeyAndCertificate {
  std::string key;
  std::string certificate;
};
absl::StatusOr<KeyAndCertificate> MakeKeyAndCertificate();

// These decode what is above. Errors read on from the name of a setting, and quote nothing.
absl::StatusOr<std::string> DecodeCertificate(std::string_view text);  // Gives DER.

class ClusterKey {
 public:
  static absl::StatusOr<ClusterKey> Decode(std::string_view key, std::string_view certificate);

  // 32 bytes that tell nothing of the key, nor of those for another purpose.
  std::string SecretFor(std::string_view purpose) const;
  const std::string& private_key() const { return private_key_; }  // Both in DER.
  const std::string& certificate() const { return certificate_; }

 private:
  ClusterKey() = default;

  std::string secret_;
  std::string private_key_;
  std::string certificate_;
};

std::string HmacSha256(std::string_view secret, std::string_view message);

// `label` is "CERTIFICATE" or "EC PRIVATE KEY".
std::string ToPem(std::string_view label, std::string_view der);

}  // namespace millrace
