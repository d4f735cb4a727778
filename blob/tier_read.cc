// The part of Read that is about offloaded blobs.

#include <bit>
#include <string>

#include "absl/strings/str_cat.h"
#include "blob/read.h"
#include "common/error.h"
#include "common/warning.h"
#include "proto/chunks.pb.h"

namespace millrace::blob {
namespace {

constexpr size_t kGateways = 8;
// A second target may have a way to S3 that the first lacks. More would only add to the wait.
constexpr int kGatewaysTried = 2;

}  // namespace

TargetId Read::RouteToTier(Piece& piece, const Targets::Planned& planned, Next& next) {
  if (gateways_.empty()) gateways_ = targets_.Some(kGateways);
  const int choice = std::popcount(piece.tried) < kGatewaysTried
                         ? targets_.Choose(gateways_, piece.tried, planned)
                         : -1;
  if (choice < 0) {
    if (piece.failure.ok()) piece.failure = Error(EHOSTUNREACH, "the cluster has no targets");
    Conclude(piece, next);
    return {};
  }
  piece.tried |= 1U << choice;
  ++piece.pending;
  return gateways_[choice];
}

void Read::AskTierFor(const Piece& piece, proto::ChunkRequest& request) {
  const Blob& blob = *piece.blob;
  const TierPlace place = blob.tier.value_or(TierPlace());
  proto::ReadTier::Range& range = *request.mutable_read_tier()->add_ranges();
  range.set_blob(blob.id.value());
  range.set_blob_size(blob.size);
  range.mutable_place()->set_tier(place.tier);
  range.mutable_place()->set_object(place.object);
  range.mutable_place()->set_offset(place.offset);
  range.mutable_place()->set_tag(place.tag);
  range.set_offset(blob.stripes().OffsetOf(piece.chunk) + piece.offset);
  range.set_length(piece.length);
  if (piece.grant) piece.grant.ToProto(range.mutable_grant());
}

absl::Status Read::TierFailure(const Piece& piece, TargetId target, int code,
                               const proto::ChunkReply& reply) const {
  // Without a word from the target, the bytes were damaged on their way from it.
  const std::string why =
      reply.tier_failure().empty() ? std::string(Error(code).message()) : reply.tier_failure();
  const std::string text = absl::StrCat(targets_.Label(target), " cannot fetch offloaded blob ",
                                        piece.blob->id.value(), ": ", why);
  if (code == ENOENT) return Error(ENOENT, text);  // It may have been recalled.
  Warn(text);
  return Error(code == EAGAIN ? EHOSTUNREACH : EIO, text);
}

}  // namespace millrace::blob
