#include "stored/gate.h"

#include <algorithm>
#include <mutex>

#include "common/clock.h"
#include "common/error.h"
#include "common/trust/token.h"
#include "proto/chunks.pb.h"

namespace millrace::stored {

absl::Status Gate::CheckPass(const proto::Pass& pass) const {
  if (!signer_->IsGenuine(pass)) return Error(EACCES, "the caller has no token of this cluster");
  if (HasExpired(pass.expires(), Clock::Real().WallNanos())) return TokenExpired();
  const std::shared_lock lock(mutex_);
  return revoked_.contains(pass.serial()) ? TokenRevoked() : absl::OkStatus();
}

absl::Status Gate::Admit(const proto::ChunkRequest& request) const {
  if (signer_ == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(CheckPass(request.pass()));
  if (request.has_write() && request.pass().read_only()) {
    return Error(EACCES, "the token is read-only");
  }
  const auto may_read = [&](const auto& item) {
    return signer_->IsGenuine(BlobId(item.blob()), Grant::FromProto(item.grant()));
  };
  const auto may_write = [&](const proto::NewChunk& chunk) {
    return chunk.grant() == signer_->SignWrite(BlobId(chunk.blob()), chunk.generation());
  };
  const auto may_fetch = [&](const proto::ReadTier::Range& range) {
    const proto::TierPlace& place = range.place();
    return may_read(range) &&
           Grant::FromProto(range.grant()).Covers(range.offset(), range.length()) &&
           place.tag() == signer_->SignPlace(BlobId(range.blob()), range.blob_size(),
                                             place.object(), place.offset());
  };
  const Grant search = Grant::FromProto(request.search_tier().grant());
  const bool may_search = !request.has_search_tier() || (search.end == Grant::Whole().end &&
                                                         signer_->IsGenuine(BlobId(), search));
  const bool may_list = !request.has_list() || (may_read(request.list()) &&
                                                request.list().grant().end() == Grant::Whole().end);
  if (may_list && may_search && std::ranges::all_of(request.read().ranges(), may_read) &&
      std::ranges::all_of(request.read_tier().ranges(), may_fetch) &&
      std::ranges::all_of(request.write().chunks(), may_write)) {
    return absl::OkStatus();
  }
  return Error(EACCES, "metad has given no grant for this blob");
}

uint64_t Gate::revocations_version() const {
  const std::shared_lock lock(mutex_);
  return version_;
}

void Gate::SetRevoked(uint64_t version, std::span<const uint64_t> serials) {
  const std::scoped_lock lock(mutex_);
  version_ = version;
  revoked_ = {serials.begin(), serials.end()};
}

}  // namespace millrace::stored
