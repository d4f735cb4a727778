// What the files that call OpenSSL share. No other header includes OpenSSL's.
#pragma once

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"

namespace millrace::openssl {

template <auto Free>
struct Freeing {
  void operator()(auto* object) const { Free(object); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freeing<Free>>;

using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Owned<X509, X509_free>;

inline const unsigned char* BytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Names the last of this thread's errors, and forgets them all.
inline absl::Status Failure(int code, std::string_view what) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Error(code, absl::StrCat(what, ": ", reason != nullptr ? reason : "OpenSSL failed"));
}

// These take DER, and give null if it is malformed.
inline PrivateKey ParsePrivateKey(std::string_view der) {
  const unsigned char* at = BytesOf(der);
  return PrivateKey(d2i_PrivateKey(EVP_PKEY_EC, nullptr, &at, std::ssize(der)));
}
inline Certificate ParseCertificate(std::string_view der) {
  const unsigned char* at = BytesOf(der);
  return Certificate(d2i_X509(nullptr, &at, std::ssize(der)));
}

}  // namespace millrace::openssl
