// What lets a target serve a client without asking metad.
//
// The fabric is not encrypted, so a token never travels on it. A request has a *pass*, which says
// that its sender has a token, and which ends with that token. And for each blob it has a *grant*.
// Grants name no holder and never end, so that a manifest can keep them. That gives nothing away:
// the bytes of a blob never change, so a grant yields only what its holder could already have
// copied.
//
// Tags are SipHash-2-4. Their 64 bits can be tried only by asking a target, one for each request.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/ids.h"
#include "common/trust/grant.h"

namespace millrace {
namespace proto {
class Pass;
}

class ClusterKey;
struct Bearer;

// Thread-safe.
class Signer {
 public:
  explicit Signer(const ClusterKey& key);

  Grant SignRead(BlobId blob, Grant frames) const;
  bool IsGenuine(BlobId blob, const Grant& grant) const { return SignRead(blob, grant) == grant; }

  uint64_t SignWrite(BlobId blob, uint32_t generation) const;

  // That a blob of this size lies at `offset` in that object of a tier.
  uint64_t SignPlace(BlobId blob, uint32_t size, uint64_t object, uint32_t offset) const;

  void SignPass(const Bearer& bearer, proto::Pass& pass) const;
  bool IsGenuine(const proto::Pass& pass) const;

 private:
  // The first word says what kind of thing is signed.
  uint64_t Tag(const std::array<uint64_t, 4>& words) const;

  const std::string secret_;
};

}  // namespace millrace
