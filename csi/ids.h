// The ids of volumes and snapshots. Their names may be any text, but an id is safe as a file's name
// and as a mount option.
#pragma once

#include <openssl/sha.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/trust/openssl.h"

namespace millrace::csi {

inline constexpr size_t kMaxIdLength = 63;

// 40 hexadecimal digits.
inline std::string DigestOf(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(openssl::BytesOf(text), text.size(), reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest.substr(0, 20));
}

// What is no id names nothing, and must not become part of a path.
inline bool IsId(std::string_view text) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return !text.empty() && text.size() <= kMaxIdLength && std::ranges::all_of(text, is_plain);
}

// The names that Kubernetes makes up are their own ids.
inline std::string IdFor(std::string_view name) {
  return IsId(name) && !name.starts_with('_') ? std::string(name) : "_" + DigestOf(name);
}

}  // namespace millrace::csi
