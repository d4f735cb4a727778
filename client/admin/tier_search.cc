#include "client/admin/tier_search.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::admin {
namespace {

class TierSearch {
 public:
  TierSearch(Administrator& metad, ChunkProbe& probe, std::set<uint64_t> lost)
      : metad_(metad), probe_(probe), lost_(std::move(lost)) {}

  // Gives what has kept it from a part of the tier, if anything has.
  absl::StatusOr<std::string> Search(uint64_t tier) {
    std::string failure;
    proto::SearchTier listing;
    listing.set_tier(tier);
    listing.set_page("");
    while (!lost_.empty()) {
      ASSIGN_OR_RETURN(const std::vector<proto::ChunkReply> pages, probe_.Search({&listing, 1}));
      const proto::ChunkReply& page = pages.front();
      if (!page.tier_failure().empty()) return page.tier_failure();
      std::vector<proto::SearchTier> questions(page.objects_size(), listing);
      for (int i = 0; i < page.objects_size(); ++i) questions[i].set_object(page.objects(i));
      ASSIGN_OR_RETURN(const std::vector<proto::ChunkReply> indexes, probe_.Search(questions));
      for (size_t i = 0; i < indexes.size(); ++i) {
        const bool is_gone = std::ranges::count(indexes[i].range_errors(), ENOENT) != 0;
        if (!indexes[i].tier_failure().empty() && !is_gone) failure = indexes[i].tier_failure();
        RETURN_IF_ERROR(Offer(questions[i], indexes[i]));
      }
      if (page.next_page().empty()) break;
      listing.set_page(page.next_page());
    }
    return lost_.empty() ? "" : failure;
  }

  uint64_t adopted() const { return adopted_; }

 private:
  absl::Status Offer(const proto::SearchTier& object, const proto::ChunkReply& members) {
    proto::AdminRequest request;
    proto::TierRequest::Adopt& adopt = *request.mutable_tier()->mutable_adopt();
    for (const uint64_t blob : members.members()) {
      if (lost_.contains(blob)) adopt.add_blobs(blob);
    }
    if (adopt.blobs().empty()) return absl::OkStatus();
    proto::ObjectIndex& index = *adopt.mutable_index();
    index.set_tier(object.tier());
    index.set_object(object.object());
    *index.mutable_blobs() = members.members();
    *index.mutable_sizes() = members.member_sizes();
    ASSIGN_OR_RETURN(const proto::AdminReply reply, metad_.Ask(request));
    adopted_ += reply.tier().adopted_blobs();
    if (reply.tier().adopted_blobs() == 0) return absl::OkStatus();
    for (const uint64_t blob : adopt.blobs()) lost_.erase(blob);
    return absl::OkStatus();
  }

  Administrator& metad_;
  ChunkProbe& probe_;
  std::set<uint64_t> lost_;
  uint64_t adopted_ = 0;
};

}  // namespace

absl::StatusOr<uint64_t> SearchTiers(Administrator& metad, ChunkProbe& probe,
                                     std::set<uint64_t> lost, std::vector<std::string>& warnings) {
  if (lost.empty()) return 0;
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  TierSearch search(metad, probe, std::move(lost));
  for (const proto::TierStatus& tier : status.tiers()) {
    ASSIGN_OR_RETURN(const std::string failure, search.Search(tier.tier().id()));
    if (failure.empty()) continue;
    warnings.push_back(absl::StrCat("lost data may lie in tier ", Quote(tier.tier().name()),
                                    ", which could not be searched: ", failure,
                                    ". Mend that, and run `millrace fsck --repair` again"));
  }
  return search.adopted();
}

}  // namespace millrace::admin
