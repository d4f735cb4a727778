#include "csi/node_key.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "common/error.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/trust/openssl.h"
#include "common/trust/token.h"

namespace millrace::csi {
namespace {

enum class Direction : uint8_t { kUnwrap = 0, kWrap = 1 };  // As OpenSSL numbers them.

// AES key wrap with padding (RFC 5649), which authenticates, and needs no nonce.
absl::StatusOr<std::string> Wrap(Direction direction, const std::string& key,
                                 std::string_view input) {
  constexpr size_t kMaxGrowth = 16;
  const openssl::Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> cipher(EVP_CIPHER_CTX_new());
  std::string output(input.size() + kMaxGrowth, '\0');
  int size = 0;
  if (cipher == nullptr ||
      EVP_CipherInit_ex(cipher.get(), EVP_aes_256_wrap_pad(), nullptr, openssl::BytesOf(key),
                        nullptr, static_cast<int>(direction)) != 1 ||
      EVP_CipherUpdate(cipher.get(), reinterpret_cast<unsigned char*>(output.data()), &size,
                       openssl::BytesOf(input), static_cast<int>(input.size())) != 1 ||
      size <= 0) {
    return openssl::Failure(EPROTO, "cannot wrap the token");
  }
  output.resize(size);
  return output;
}

}  // namespace

NodeKey::NodeKey(ClusterConfig cluster, std::string secret)
    : cluster_(std::move(cluster)), secret_(std::move(secret)) {}

absl::StatusOr<NodeKey> NodeKey::DeriveFrom(const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const ClusterKey key, cluster.Key());
  return NodeKey(cluster.WithToken(""), absl::Base64Escape(key.SecretFor("csi nodes")));
}

absl::StatusOr<NodeKey> NodeKey::Load(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const TomlFile file, TomlFile::Load(path));
  RETURN_IF_ERROR(WithContext(file.AllowOnly({"client", "node-key"}),
                              "a node needs the file that `millrace-csi node-key` prints"));
  ASSIGN_OR_RETURN(const std::string client, file.Get<std::string>("client"));
  ASSIGN_OR_RETURN(ClusterConfig cluster, ClusterConfig::Parse(client, Quote(path.native())));
  ASSIGN_OR_RETURN(std::string secret, file.Get<std::string>("node-key"));
  return NodeKey(std::move(cluster), std::move(secret));
}

std::string NodeKey::ToString() const {
  TomlFile file;
  file.Set("client", cluster_.ToString());
  file.Set("node-key", secret_);
  return file.ToString();
}

absl::StatusOr<std::string> NodeKey::Seal(std::string_view volume, std::string_view token) const {
  ASSIGN_OR_RETURN(const std::string sealed,
                   Wrap(Direction::kWrap, HmacSha256(secret_, volume), token));
  return absl::WebSafeBase64Escape(sealed);
}

absl::StatusOr<ClusterConfig> NodeKey::Unseal(std::string_view volume,
                                              std::string_view sealed) const {
  if (std::string bytes;
      sealed.size() <= kMaxTokenBytes && absl::WebSafeBase64Unescape(sealed, &bytes)) {
    const auto token = Wrap(Direction::kUnwrap, HmacSha256(secret_, volume), bytes);
    if (token.ok()) return cluster_.WithToken(*token);
  }
  return Error(EACCES,
               "the token was sealed for another volume, or this node has another "
               "cluster's key: make its Secret anew with `millrace-csi node-key`");
}

}  // namespace millrace::csi
