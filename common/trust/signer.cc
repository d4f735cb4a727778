#include "common/trust/signer.h"

#include <openssl/core_names.h>

#include "absl/log/check.h"
#include "common/trust/openssl.h"
#include "common/trust/token.h"

namespace millrace {
namespace {

constexpr size_t kSipHashKeyBytes = 16;

using MacContext = openssl::Owned<EVP_MAC_CTX, EVP_MAC_CTX_free>;

MacContext NewSipHash() {
  const openssl::Owned<EVP_MAC, EVP_MAC_free> mac(EVP_MAC_fetch(nullptr, "SIPHASH", nullptr));
  CHECK(mac != nullptr) << "this OpenSSL has no SipHash";
  MacContext context(EVP_MAC_CTX_new(mac.get()));
  size_t size = sizeof(uint64_t);
  const std::array settings = {OSSL_PARAM_construct_size_t(OSSL_MAC_PARAM_SIZE, &size),
                               OSSL_PARAM_construct_end()};
  CHECK(context != nullptr && EVP_MAC_CTX_set_params(context.get(), settings.data()) == 1);
  return context;
}

std::array<uint64_t, 4> WordsOf(const proto::Pass& pass) {
  return {'p', pass.serial(), pass.expires(), pass.read_only() ? 1U : 0U};
}

}  // namespace

Signer::Signer(const ClusterKey& key)
    : secret_(key.SecretFor("grants").substr(0, kSipHashKeyBytes)) {}

uint64_t Signer::Tag(const std::array<uint64_t, 4>& words) const {
  thread_local const MacContext context = NewSipHash();
  uint64_t tag = 0;
  size_t size = 0;
  CHECK(EVP_MAC_init(context.get(), openssl::BytesOf(secret_), secret_.size(), nullptr) == 1 &&
        EVP_MAC_update(context.get(), reinterpret_cast<const unsigned char*>(words.data()),
                       sizeof words) == 1 &&
        EVP_MAC_final(context.get(), reinterpret_cast<unsigned char*>(&tag), &size, sizeof tag) ==
            1);
  return tag;
}

Grant Signer::SignRead(BlobId blob, Grant frames) const {
  frames.tag = Tag({'r', blob.value(), frames.begin, frames.end});
  return frames;
}

uint64_t Signer::SignWrite(BlobId blob, uint32_t generation) const {
  return Tag({'w', blob.value(), generation, 0});
}

uint64_t Signer::SignPlace(BlobId blob, uint32_t size, uint64_t object, uint32_t offset) const {
  return Tag({'t', blob.value(), object, uint64_t{offset} << 32 | size});
}

void Signer::SignPass(const Bearer& bearer, proto::Pass& pass) const {
  pass.set_serial(bearer.serial);
  pass.set_expires(bearer.expires);
  pass.set_read_only(bearer.read_only);
  pass.set_tag(Tag(WordsOf(pass)));
}

bool Signer::IsGenuine(const proto::Pass& pass) const { return pass.tag() == Tag(WordsOf(pass)); }

}  // namespace millrace
