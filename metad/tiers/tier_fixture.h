// For tests only: a model cluster with a bucket, and the steps that targets take on it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "metad/healing/model_cluster.h"
#include "metad/testing/invariants.h"

namespace millrace::metad {

class TieringTest : public ModelCluster {
 protected:
  using Blobs = std::vector<uint64_t>;

  TieringTest() : tier_(AddTier("cold")) {}

  template <typename... Arguments>
  proto::AdminReply Request(std::string_view text, const Arguments&... arguments) {
    return Administer("tier { " + absl::Substitute(text, arguments...) + " }");
  }

  uint64_t AddTier(std::string_view name) {
    EXPECT_FALSE(
        Request("add { name: '$0' url: 's3://b/$0' secret_key: 'hush' }", name).has_error());
    const proto::ClusterStatus status = metad_.Status();
    const auto name_of = [](const proto::TierStatus& tier) { return tier.tier().name(); };
    return std::ranges::find(status.tiers(), name, name_of)->tier().id();
  }

  proto::TierReply Order(const Blobs& blobs, uint64_t tier, bool only_count = false) {
    const proto::AdminReply reply = Request("move { tier: $0 blobs: [$1] only_count: $2 }", tier,
                                            absl::StrJoin(blobs, ","), only_count);
    EXPECT_FALSE(reply.has_error()) << reply.error().message();
    return reply.tier();
  }

  proto::TierReport& NewsOf(uint32_t target) { return *drives_[target].news.mutable_tiers(); }
  proto::TierOrders Hear(uint32_t target) {
    NewsOf(target);
    Beat(target);
    return drives_[target].told.tiers();
  }

  // A third of a second goes by.
  void Tick() {
    metad_.Pass(absl::Milliseconds(334));
    client_.Renew();
    for (const auto& [id, drive] : drives_) Hear(id);
    EXPECT_OK(metad_.core().tiering().Step());
    Plan();
  }

  void Put(uint32_t worker, const proto::UploadOrder& order) {
    proto::TierReport::Result& result = *NewsOf(worker).add_uploaded();
    result.set_object(order.object());
    for (const proto::BlobRecord& blob : order.blobs()) {
      if (blob.has_tier() ? !bucket_.contains(blob.tier().object()) : !CanRead(blob)) {
        result.add_unreadable(blob.id());
      }
    }
    if (is_down_ || !result.unreadable().empty()) {
      return ToProto(Error(EIO, is_down_ ? "S3 is down" : "no copy"), result.mutable_error());
    }
    bucket_.insert(order.object());
  }

  void Erase(uint32_t worker, const proto::ObjectDeletion& deletion) {
    proto::TierReport::Result& result = *NewsOf(worker).add_deleted();
    result.set_object(deletion.object());
    if (is_down_) return ToProto(Error(EIO, "S3 is down"), result.mutable_error());
    bucket_.erase(deletion.object());
  }

  void WorkAll(uint32_t target) {
    if (!drives_[target].up) return;
    const proto::TierOrders orders = drives_[target].told.tiers();
    for (const proto::UploadOrder& order : orders.uploads()) Put(target, order);
    for (const proto::ObjectDeletion& deletion : orders.deletions()) Erase(target, deletion);
    Work(target);
  }

  void Live(int seconds = 4) {
    for (int tick = 0; tick < 3 * seconds; ++tick) {
      Tick();
      for (const auto& [id, drive] : drives_) WorkAll(id);
    }
  }

  std::pair<uint32_t, proto::UploadOrder> AwaitUpload() {
    for (int tick = 0; tick < 100; ++tick) {
      Tick();
      for (const auto& [id, drive] : drives_) {
        const proto::TierOrders orders = Hear(id);
        if (drive.up && !orders.uploads().empty()) return {id, orders.uploads(0)};
      }
    }
    ADD_FAILURE() << "no upload was ordered";
    return {1, {}};
  }

  void SkipAnHour() {
    metad_.clock().Advance(ObjectTable::kSecondDeletion);
    Live();
  }

  uint64_t Offloaded(uint64_t size, std::string_view layout = kTwoCopies) {
    const uint64_t blob = Write(size, layout);
    Order({blob}, tier_);
    Live();
    EXPECT_TRUE(IsOffloaded(blob));
    return blob;
  }
  bool IsOffloaded(uint64_t blob) { return RecordOf(blob).has_tier(); }

  // Gives the objects that records point at.
  std::set<uint64_t> ExpectNothingLost() {
    ExpectNothingMissing();
    std::set<uint64_t> used;
    for (const proto::BlobRecord& blob : Records()) {
      if (!blob.has_tier()) continue;
      used.insert(blob.tier().object());
      EXPECT_TRUE(bucket_.contains(blob.tier().object())) << "blob " << blob.id();
    }
    return used;
  }

  void ExpectTidy() {
    Live(10);
    SkipAnHour();
    EXPECT_EQ(bucket_, ExpectNothingLost());
    for (const Table table :
         {Table::kWishes, Table::kUploads, Table::kRecounts, Table::kDeletions}) {
      EXPECT_EQ(CountKeys(metad_.view(), table), 0) << static_cast<char>(table);
    }
    const proto::ClusterStatus status = metad_.Status();
    for (const proto::TierStatus& tier : status.tiers()) {
      EXPECT_EQ(tier.waiting_blobs() + tier.dead_objects(), 0);
    }
    ExpectWhole();
  }

  void SetPolicy(uint64_t inode, int idle_seconds) {
    EXPECT_FALSE(
        Request("set_policy { inode: $0 tier: $1 idle_seconds: $2 }", inode, tier_, idle_seconds)
            .has_error());
  }

  // A target says that it has seen later metadata.
  void FallBehind() {
    drives_[1].news.set_journal_position(UINT32_MAX);
    Hear(1);
  }
  void Accept() {
    EXPECT_FALSE(Administer("mend { accept_restore: true }").has_error());
    for (auto& [id, drive] : drives_) drive.news.set_trusts(true);
  }
  uint64_t Adopt(uint64_t object, uint64_t blob) {
    return Request("adopt { index { tier: $0 object: $1 blobs: $2 sizes: $3 } blobs: $2 }", tier_,
                   object, blob, RecordOf(blob).size())
        .tier()
        .adopted_blobs();
  }

  const uint64_t tier_;
  std::set<uint64_t> bucket_;
  bool is_down_ = false;
};

}  // namespace millrace::metad
