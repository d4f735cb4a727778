#include "metad/audit/tiers.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/tier_object.h"
#include "metad/targets/layout.h"
#include "proto/metad_store.pb.h"
#include "proto/tiers.pb.h"

namespace millrace::metad {
namespace {

class TierAuditor {
 public:
  TierAuditor(const View& view, std::vector<std::string>& faults) : view_(view), faults_(faults) {}

  absl::Status Run() {
    RETURN_IF_ERROR(view_.ForEach<proto::ObjectRecord>(
        Table::kObjects, [&](std::string_view key, const proto::ObjectRecord& record) {
          NoteObject(KeyNumber(key, 0), record);
          return absl::OkStatus();
        }));
    RETURN_IF_ERROR(view_.ForEach<proto::StoredBlob>(
        Table::kBlobs, [&](std::string_view, const proto::StoredBlob& blob) {
          if (blob.record().has_tier()) CheckBlob(blob);
          return absl::OkStatus();
        }));
    RETURN_IF_ERROR(CheckObjects());
    return CheckTiers();
  }

 private:
  struct Object {
    uint64_t tier = 0;
    std::vector<tier_object::Member> members;
    std::vector<uint32_t> offsets;
    uint64_t counted_blobs = 0;
    uint64_t blobs = 0;
  };
  using Sums = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;

  static Sums Plus(const Sums& sums, const proto::TierUsage& usage) {
    const auto& [blobs, bytes, objects, object_bytes] = sums;
    return {blobs + usage.blobs(), bytes + usage.bytes(), objects + usage.objects(),
            object_bytes + usage.object_bytes()};
  }

  void Blame(uint64_t object, std::string_view words) {
    faults_.push_back(absl::StrCat("object ", absl::Hex(object, absl::kZeroPad16), " ", words));
  }

  void NoteObject(uint64_t id, const proto::ObjectRecord& record) {
    Object& object = objects_[id] = {.tier = record.index().tier(),
                                     .members = tier_object::MembersOf(record.index()),
                                     .counted_blobs = record.usage().blobs()};
    object.offsets = tier_object::Offsets(object.members);
    if (object.members.empty() || record.index().object() != id)
      Blame(id, "has a malformed record");
    sums_[object.tier] = Plus(sums_[object.tier], record.usage());
  }

  void CheckBlob(const proto::StoredBlob& blob) {
    const proto::BlobRecord& record = blob.record();
    const proto::TierPlace& place = record.tier();
    if (!CheckLayout(blob.home()).ok()) {
      faults_.push_back(absl::StrCat("blob ", record.id(), " has no layout to be recalled to"));
    }
    Object& object = objects_[place.object()];
    ++object.blobs;
    const auto member =
        std::ranges::find(object.members, tier_object::Member{BlobId(record.id()), record.size()});
    if (member == object.members.end() || object.tier != place.tier() ||
        object.offsets[member - object.members.begin()] != place.offset()) {
      Blame(place.object(),
            absl::StrCat("is not known to hold blob ", record.id(), " where that says"));
    }
  }

  absl::Status CheckObjects() {
    for (const auto& [id, object] : objects_) {
      if (object.blobs != 0 && object.blobs == object.counted_blobs) continue;
      ASSIGN_OR_RETURN(const bool is_marked, view_.Has(Key(Table::kRecounts, id)));
      if (!is_marked) Blame(id, "miscounts its blobs, or will never be deleted");
    }
    return absl::OkStatus();
  }

  absl::Status CheckTiers() {
    RETURN_IF_ERROR(view_.ForEach<proto::TierRecord>(
        Table::kTiers, [&](std::string_view key, const proto::TierRecord& record) {
          if (sums_[KeyNumber(key, 0)] != Plus({}, record.usage())) {
            faults_.push_back(
                absl::StrCat("tier ", record.tier().name(), " miscounts its objects"));
          }
          sums_.erase(KeyNumber(key, 0));
          return absl::OkStatus();
        }));
    if (!sums_.empty()) faults_.emplace_back("some objects are in a tier that has no record");
    return absl::OkStatus();
  }

  const View& view_;
  std::vector<std::string>& faults_;
  std::map<uint64_t, Object> objects_;
  std::map<uint64_t, Sums> sums_;  // By tier.
};

}  // namespace

absl::Status AuditTiers(const View& view, std::vector<std::string>& faults) {
  return TierAuditor(view, faults).Run();
}

}  // namespace millrace::metad
