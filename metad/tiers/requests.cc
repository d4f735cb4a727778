// The part of Tiering that answers administrators.

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"
#include "common/tier_object.h"
#include "metad/targets/stored_blob.h"
#include "metad/tiers/tiering.h"

namespace millrace::metad {
namespace {

constexpr int kMaxBlobsPerMove = 4096;

}  // namespace

absl::Status Tiering::Administer(const proto::TierRequest& request, proto::AdminReply& reply) {
  const std::lock_guard lock(mutex_);
  if (request.has_add()) return Add(request);
  if (request.has_remove()) return Remove(request.remove(), reply);
  if (request.has_adopt()) return Adopt(request.adopt(), *reply.mutable_tier());
  if (request.has_set_policy()) {
    const proto::TierPolicy& policy = request.set_policy();
    if (policy.tier() != 0) RETURN_IF_ERROR(tiers_.CheckKnown(policy.tier()));
    return policies_.Set(policy);
  }
  if (!request.has_move()) return Error(ENOSYS, "this metad knows no such request about tiers");

  const proto::TierRequest::Move& move = request.move();
  if (move.blobs_size() > kMaxBlobsPerMove) return Error(E2BIG, "too many blobs are named at once");
  if (move.tier() != 0) RETURN_IF_ERROR(tiers_.CheckKnown(move.tier()));
  RETURN_IF_ERROR(targets_.CheckNotBehind());
  if (!move.only_count()) RETURN_IF_ERROR(Order(move));
  return CountLeft(move, *reply.mutable_tier());
}

absl::Status Tiering::Add(const proto::TierRequest& request) {
  // An upload that is under way would land at the old endpoint.
  RETURN_IF_ERROR(offloader_.CallOff([&](const proto::UploadRecord& upload) {
    const TierTable::Entry* const tier = tiers_.Find(upload.order().tier());
    return tier != nullptr && tier->record.tier().url() == request.add().url() &&
           tier->record.tier().endpoint() != request.add().endpoint();
  }));
  return tiers_.Add(request.add(), request.objects_listed());
}

absl::Status Tiering::Remove(uint64_t id, proto::AdminReply& reply) {
  RETURN_IF_ERROR(tiers_.CheckKnown(id));
  const TierTable::Entry& tier = tiers_.all().at(id);
  const std::string name = "tier " + Quote(tier.record.tier().name());
  if (const auto policies = policies_.Of(id); !policies.empty()) {
    return Error(EBUSY, absl::StrCat(name, " has a policy for ", Quote(policies.front().path()),
                                     ": end it with `millrace tier policy PATH --off`"));
  }
  if (tier.record.usage().objects() != 0 || tier.wishes != 0 || offloader_.UploadsTo(id)) {
    return Error(EBUSY, name + " holds data, or is about to: run `millrace tier recall` first");
  }
  if (tier.dead_objects != 0) {
    reply.add_warnings(absl::StrCat("objects that were yet to be deleted stay in ",
                                    Quote(tier.record.tier().url()), ": ", tier.dead_objects));
  }
  return tiers_.Remove(id);
}

// The later of two orders for a blob takes the other back.
absl::Status Tiering::Direct(Transaction& transaction, proto::StoredBlob& blob, uint64_t tier) {
  const BlobId id(blob.record().id());
  const uint64_t present = blob.record().tier().tier();
  proto::OffloadWish wish;
  if (tier != present) wish.set_tier(tier);
  RETURN_IF_ERROR(offloader_.SetWish(transaction, id, wish));
  if (present != 0) {
    if (blob.recall_is_optional()) {
      blob.clear_recall_is_optional();
      transaction.Put(Key(Table::kBlobs, id), blob);
    }
    return tier != 0 ? blobs_.KeepInPlace(transaction, id)
                     : blobs_.moves().SetConversion(transaction, id, &blob.home());
  }
  if (tier == 0 && blob.policy() != 0) {
    blob.clear_policy();  // Its idle time starts anew, as that of a recalled blob does.
    transaction.Put(Key(Table::kBlobs, id), blob);
  }
  return absl::OkStatus();
}

absl::Status Tiering::Order(const proto::TierRequest::Move& request) {
  Transaction transaction(store_);
  transaction.LockBlobs();
  proto::StoredBlob blob;
  for (const uint64_t id : std::set(request.blobs().begin(), request.blobs().end())) {
    ASSIGN_OR_RETURN(const bool found, FindBlob(transaction.view(), BlobId(id), blob));
    if (found) RETURN_IF_ERROR(Direct(transaction, blob, request.tier()));
  }
  RETURN_IF_ERROR(transaction.Commit());
  // Whoever asks again has probably mended something.
  for (const auto& [id, tier] : tiers_.all()) {
    if (request.tier() == 0 || request.tier() == id) tiers_.NoteUpload(id, "");
  }
  return absl::OkStatus();
}

absl::Status Tiering::CountLeft(const proto::TierRequest::Move& request, proto::TierReply& reply) {
  const View& view = store_.latest();
  proto::StoredBlob blob;
  std::string obstacle;
  uint64_t obstructed = 0;
  for (const uint64_t number : request.blobs()) {
    const BlobId id(number);
    ASSIGN_OR_RETURN(const bool found, FindBlob(view, id, blob));
    const uint64_t present = blob.record().tier().tier();
    if (!found || present == request.tier()) continue;
    ASSIGN_OR_RETURN(const proto::OffloadWish wish, offloader_.WishFor(id));
    ASSIGN_OR_RETURN(const bool converts, view.Has(Key(Table::kConversions, id)));
    if (request.tier() != 0 ? wish.tier() != request.tier() : !converts) {
      if (blob.record().size() != 0) reply.set_blobs_diverted(reply.blobs_diverted() + 1);
      continue;
    }
    reply.set_blobs_left(reply.blobs_left() + 1);
    if (std::string why = offloader_.ObstacleTo(id); !why.empty()) {
      obstacle = std::move(why);
      ++obstructed;
    }
    const TierTable::Entry* const tier =
        tiers_.Find(request.tier() != 0 ? request.tier() : present);
    if (tier != nullptr && reply.trouble().empty()) {
      reply.set_trouble(tiers_.TroubleOf(request.tier() != 0 ? tier->uploads : tier->others));
    }
  }
  if (reply.blobs_left() == 0 || !reply.trouble().empty()) return absl::OkStatus();
  if (obstructed == reply.blobs_left()) reply.set_trouble(obstacle);
  if (Workers().empty()) reply.set_trouble("no target is up that knows of tiers");
  return absl::OkStatus();
}

absl::Status Tiering::Adopt(const proto::TierRequest::Adopt& request, proto::TierReply& reply) {
  const proto::ObjectIndex& index = request.index();
  RETURN_IF_ERROR(tiers_.CheckKnown(index.tier()));
  if (index.object() == 0 || tier_object::MembersOf(index).empty()) {
    return Error(EINVAL, "the index of the object is malformed");
  }
  if (objects_.IsBeingDeleted(index.object())) return absl::OkStatus();
  const bool is_behind = targets_.IsBehind();
  const TargetSet gone = targets_.FindAbsences().Gone();
  const std::set<uint64_t> lost(request.blobs().begin(), request.blobs().end());
  {
    Transaction transaction(store_);
    // Chunks that can be read, or may be again, are not given up for an object that nobody vouches
    // for.
    const auto takes = [&](const proto::StoredBlob& blob) -> absl::StatusOr<bool> {
      const proto::BlobRecord& record = blob.record();
      return lost.contains(record.id()) && (is_behind || record.has_tier() ||
                                            !blobs_.census().CanRead(transaction, record, gone));
    };
    ASSIGN_OR_RETURN(const uint64_t adopted, objects_.Admit(transaction, index, takes));
    if (adopted == 0) return absl::OkStatus();
    RETURN_IF_ERROR(transaction.Commit());
    reply.set_adopted_blobs(adopted);
  }
  tiers_.RaiseVersion();
  return offloader_.Forget(index.object());
}

}  // namespace millrace::metad
