#include "stored/tier/gateway.h"

#include <atomic>
#include <future>
#include <list>

#include "absl/time/clock.h"
#include "common/checksum.h"
#include "common/cluster_config.h"
#include "common/testing.h"
#include "common/trust/keys.h"
#include "common/trust/token.h"
#include "fabric/address.h"
#include "stored/serve/request.h"

namespace millrace::stored {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// What S3 has, and how it behaves. Only `is_silent` may change while calls are under way.
struct FakeS3 {
  std::string object;
  absl::Status failure;
  std::atomic<bool> is_silent = false;
  std::atomic<int> gets = 0;
};

// It has one object, under any key, and can only be read.
class FakeBucket final : public s3::Bucket {
 public:
  explicit FakeBucket(FakeS3& s3) : s3_(s3) {}

  absl::StatusOr<s3::Metadata> Get(const std::string&, const std::string&, uint64_t offset,
                                   std::span<char> bytes) override {
    ++s3_.gets;
    while (s3_.is_silent) absl::SleepFor(absl::Milliseconds(1));
    RETURN_IF_ERROR(s3_.failure);
    if (offset + bytes.size() > s3_.object.size()) return Error(EIO, "another range");
    s3_.object.copy(bytes.data(), bytes.size(), offset);
    return s3::Metadata();
  }
  absl::StatusOr<s3::Object> Head(const std::string&) override {
    return s3::Object{.size = s3_.object.size()};
  }

  absl::StatusOr<s3::Page> List(const std::string&, const std::string&) override { return No(); }
  absl::Status Put(const std::string&, const s3::Metadata&, std::span<char>) override {
    return No();
  }
  absl::Status ReplaceMetadata(const std::string&, const std::string&,
                               const s3::Metadata&) override {
    return No();
  }
  absl::Status Delete(const std::string&) override { return No(); }
  absl::StatusOr<std::string> BeginUpload(const std::string&, const s3::Metadata&) override {
    return No();
  }
  absl::StatusOr<std::string> PutPart(const std::string&, const std::string&, int,
                                      std::span<char>) override {
    return No();
  }
  absl::Status CompleteUpload(const std::string&, const std::string&,
                              const std::vector<std::string>&) override {
    return No();
  }
  absl::Status AbortUpload(const std::string&, const std::string&) override { return No(); }

 private:
  static absl::Status No() { return Error(EROFS); }

  FakeS3& s3_;
};

class GatewayTest : public testing::Test {
 protected:
  static constexpr uint64_t kTier = 5;
  static constexpr uint64_t kObject = 6;

  struct Range {
    uint64_t blob = 0;  // From 1.
    uint32_t offset = 0;
    uint32_t length = 0;
  };
  struct Asked {
    std::string data;
    std::future<proto::ChunkReply> reply;
  };

  GatewayTest() {
    s3_.object = tier_object::EncodeIndex(members_);
    for (const auto& [blob, size] : members_) {
      tier_object::AppendFrames(blob, 0, Noise(blob.value(), size), s3_.object);
    }
    orders_.set_tiers_version(1);
    proto::Tier& tier = *orders_.add_tiers();
    tier.set_id(kTier);
    tier.set_name("cold");
    tier.set_url("s3://bucket");
    tier.set_access_key("the-key");
    tier.set_secret_key("the-secret");
    buckets_.Follow(orders_);
    log_.Follow(orders_);
  }
  ~GatewayTest() override { s3_.is_silent = false; }

  proto::ChunkRequest RequestFor(const std::vector<Range>& ranges) const {
    proto::ChunkRequest request;
    request.set_protocol(kMaxProtocol);
    for (const Range& wanted : ranges) {
      proto::ReadTier::Range& range = *request.mutable_read_tier()->add_ranges();
      range.set_blob(wanted.blob);
      range.set_blob_size(members_[wanted.blob - 1].size);
      range.mutable_place()->set_tier(kTier);
      range.mutable_place()->set_object(kObject);
      range.mutable_place()->set_offset(tier_object::Offsets(members_)[wanted.blob - 1]);
      range.set_offset(wanted.offset);
      range.set_length(wanted.length);
    }
    return request;
  }

  Asked& Start(const proto::ChunkRequest& request) {
    std::promise<proto::ChunkReply> promise;
    Asked& asked = asked_.emplace_back(std::string(kMaxRequestBytes, '.'), promise.get_future());
    gateway_->Serve(std::make_shared<proto::ChunkRequest>(request), asked.data,
                    [promise = std::move(promise)](proto::ChunkReply reply) mutable {
                      promise.set_value(std::move(reply));
                    });
    return asked;
  }
  proto::ChunkReply Ask(const std::vector<Range>& ranges) {
    return Start(RequestFor(ranges)).reply.get();
  }
  proto::TierReport Report(absl::Duration at = absl::ZeroDuration()) {
    proto::TierReport report;
    log_.Take(absl::UnixEpoch() + at, report);
    return report;
  }

  const std::vector<tier_object::Member> members_ = {
      {BlobId(1), 5000}, {BlobId(2), 100}, {BlobId(3), 4 * kMiB}};
  FakeS3 s3_;
  proto::TierOrders orders_;
  Buckets buckets_{"ours", [this](const auto&) { return std::make_unique<FakeBucket>(s3_); }};
  ReadLog log_;
  std::list<Asked> asked_;
  std::unique_ptr<Gateway> gateway_ = std::make_unique<Gateway>(buckets_, log_, absl::Hours(1));
};

TEST_F(GatewayTest, NeighboursShareARequestAndLieInTheOrderAskedFor) {
  const proto::ChunkReply reply = Ask({{3, kMiB, kFrameSize}, {2, 0, 100}, {1, kFrameSize, 904}});
  EXPECT_THAT(reply.range_errors(), ElementsAre(0, 0, 0));
  EXPECT_EQ(s3_.gets, 2);
  const std::string& data = asked_.back().data;
  EXPECT_EQ(data.substr(0, kFrameSize), Noise(3, 4 * kMiB).substr(kMiB, kFrameSize));
  EXPECT_EQ(data.substr(kFrameSize, 100), Noise(2, 100));
  EXPECT_EQ(data.substr(8192, 904), Noise(1, 5000).substr(kFrameSize));
  ASSERT_EQ(reply.checksums_size(), 3);
  EXPECT_EQ(reply.checksums(1), FrameChecksum(BlobId(2), 0, Noise(2, 100)));
}

TEST_F(GatewayTest, WrongBytesFailOnlyTheirOwnRange) {
  s3_.object[tier_object::Offsets(members_)[1]] ^= 1;
  const proto::ChunkReply reply = Ask({{1, 0, 5000}, {2, 0, 100}});
  EXPECT_THAT(reply.range_errors(), ElementsAre(0, EBADMSG));
  EXPECT_EQ(reply.checksums_size(), 2);
  EXPECT_THAT(Report().contacts(0).failure(), HasSubstr("do not match their checksums"));
}

TEST_F(GatewayTest, AFailureSaysWhetherToTryAgainAndHidesTheCredentials) {
  for (const auto& [cause, told] : std::map<int, int>{
           {EHOSTUNREACH, EAGAIN}, {EBUSY, EAGAIN}, {ENOENT, ENOENT}, {EACCES, EIO}}) {
    s3_.failure = Error(cause, "no to the-key and the-secret");
    const proto::ChunkReply reply = Ask({{2, 0, 100}});
    EXPECT_THAT(reply.range_errors(), ElementsAre(told));
    EXPECT_EQ(reply.tier_failure(), "tier \"cold\", object 0000000000000006: no to KEY and SECRET");
  }
}

TEST_F(GatewayTest, ASilentS3IsAnsweredForAndItsLateBytesGoNowhere) {
  gateway_ = std::make_unique<Gateway>(buckets_, log_, absl::Milliseconds(300));
  s3_.is_silent = true;
  const proto::ChunkReply reply = Ask({{2, 0, 100}});
  EXPECT_THAT(reply.range_errors(), ElementsAre(EAGAIN));
  EXPECT_THAT(reply.tier_failure(), HasSubstr("has not answered"));
  s3_.is_silent = false;
  gateway_->Stop();
  EXPECT_EQ(asked_.back().data.substr(0, 100), std::string(100, '.'));
}

TEST_F(GatewayTest, CallsThatWaitForS3AreBounded) {
  s3_.is_silent = true;
  const std::vector<Range> largest = {{3, 0, kMaxRequestBytes}};
  for (size_t i = 0; i < Gateway::kMaxPendingBytes / kMaxRequestBytes; ++i)
    Start(RequestFor(largest));
  EXPECT_THAT(Ask({{2, 0, 100}}).range_errors(), ElementsAre(EAGAIN));
  asked_.pop_back();
  s3_.is_silent = false;
  for (Asked& asked : asked_) EXPECT_THAT(asked.reply.get().range_errors(), Each(0));
  EXPECT_THAT(Ask(largest).range_errors(), ElementsAre(0));
}

TEST_F(GatewayTest, AReaderIsSentAwayFromAnObjectThatItsBlobHasLeft) {
  Ask({{2, 0, 100}});
  *orders_.mutable_departed() = Report().fetched();
  log_.Follow(orders_);
  EXPECT_THAT(Ask({{1, 0, 5000}, {2, 0, 100}}).range_errors(), ElementsAre(0, ENOENT));
  // A restored metad may have it there again.
  orders_.clear_departed();
  orders_.set_tiers_version(2);
  log_.Follow(orders_);
  EXPECT_THAT(Ask({{2, 0, 100}}).range_errors(), ElementsAre(0));
}

TEST_F(GatewayTest, AReaderThatWaitsForASilentS3IsSentAwayToo) {
  s3_.is_silent = true;
  Asked& asked = Start(RequestFor({{2, 0, 100}}));
  *orders_.mutable_departed() = Report().fetched();
  log_.Follow(orders_);
  EXPECT_THAT(asked.reply.get().range_errors(), ElementsAre(ENOENT));
}

TEST_F(GatewayTest, AMissingObjectIsReportedWithItsBlob) {
  s3_.failure = Error(ENOENT, "no such key");
  Ask({{2, 0, 100}});
  const proto::TierReport report = Report();
  ASSERT_EQ(report.contacts_size(), 1);
  EXPECT_EQ(report.contacts(0).missed().blob(), 2);
}

TEST_F(GatewayTest, ClientsReadsAreReportedOnceInAPeriodEvenIfAHeartbeatIsLost) {
  orders_.set_read_period_seconds(10);
  log_.Follow(orders_);
  Report();
  proto::ChunkRequest of_a_move = RequestFor({{1, 0, 5000}});
  of_a_move.set_background(true);
  Start(of_a_move).reply.wait();
  Ask({{2, 0, 100}});
  log_.PutBack(Report(absl::Seconds(1)));
  EXPECT_THAT(Report(absl::Seconds(2)).read(), ElementsAre(2));
  Ask({{2, 0, 100}});
  EXPECT_THAT(Report(absl::Seconds(10)).read(), ElementsAre());
  Ask({{2, 0, 100}});
  EXPECT_THAT(Report(absl::Seconds(11)).read(), ElementsAre(2));
}

TEST_F(GatewayTest, ASearchGivesTheIndexOnlyOfAWholeObject) {
  proto::ChunkRequest request;
  request.mutable_search_tier()->set_tier(kTier);
  request.mutable_search_tier()->set_object(kObject);
  EXPECT_THAT(Start(request).reply.get().member_sizes(), ElementsAre(5000, 100, 4 * kMiB));
  s3_.object.pop_back();
  EXPECT_THAT(Start(request).reply.get().range_errors(), ElementsAre(EBADMSG));
}

TEST_F(GatewayTest, RangesMustBeWholeFramesOfTheirBlob) {
  const auto parse = [&](const std::vector<Range>& ranges) {
    return ParseRequest(RequestFor(ranges).SerializeAsString(), 2 * kMiB, {});
  };
  EXPECT_OK(parse({{1, kFrameSize, 904}}));
  for (const Range& range : {Range{1, 1, 4999}, Range{1, 0, 4999}, Range{2, 0, kFrameSize},
                             Range{2, 0, 0}, Range{3, 0, 3 * kMiB}}) {
    EXPECT_THAT(parse({range}), FailsWith(EINVAL));
  }
  EXPECT_THAT(parse(std::vector<Range>(tier_object::kMaxReadRanges + 1, {2, 0, 100})),
              FailsWith(EINVAL));
}

TEST_F(GatewayTest, TheLargestRequestFitsAMessage) {
  proto::ChunkRequest request = RequestFor(std::vector<Range>(tier_object::kMaxReadRanges, {3}));
  for (proto::ReadTier::Range& range : *request.mutable_read_tier()->mutable_ranges()) {
    range.set_blob(UINT64_MAX);
    range.set_blob_size(kMaxBlobSize);
    range.set_offset(kMaxBlobSize);
    range.set_length(kMaxRequestBytes);
    range.mutable_place()->set_offset(UINT32_MAX);
    range.mutable_place()->set_tag(1);
    Grant{UINT32_MAX, UINT32_MAX, 1}.ToProto(range.mutable_grant());
  }
  EXPECT_LT(request.ByteSizeLong() + kKiB, fabric::kMaxMessageSize);
}

TEST_F(GatewayTest, TheGateWantsAGrantForTheRangeAndMetadsWordForThePlace) {
  ASSERT_OK_AND_ASSIGN(const ClusterKey key, ClusterConfig::New({{"localhost", 1}}).value().Key());
  const auto signer = std::make_shared<const Signer>(key);
  const Gate gate(signer);
  proto::ChunkRequest good = RequestFor({{3, kFrameSize, kFrameSize}});
  signer->SignPass(Bearer(), *good.mutable_pass());
  proto::ReadTier::Range& range = *good.mutable_read_tier()->mutable_ranges(0);
  signer->SignRead(BlobId(3), Grant::Around(kFrameSize, 1)).ToProto(range.mutable_grant());
  range.mutable_place()->set_tag(
      signer->SignPlace(BlobId(3), range.blob_size(), kObject, range.place().offset()));
  EXPECT_OK(gate.Admit(good));

  using Change = void (*)(proto::ReadTier::Range&);
  for (const Change change : std::initializer_list<Change>{
           [](auto& it) { it.set_offset(0); }, [](auto& it) { it.set_length(2 * kFrameSize); },
           [](auto& it) { it.set_blob(2); }, [](auto& it) { it.set_blob_size(kMaxBlobSize); },
           [](auto& it) { it.mutable_grant()->set_end(9); },
           [](auto& it) { it.mutable_place()->set_object(7); },
           [](auto& it) { it.mutable_place()->set_offset(0); }}) {
    proto::ChunkRequest changed = good;
    change(*changed.mutable_read_tier()->mutable_ranges(0));
    EXPECT_THAT(gate.Admit(changed), FailsWith(EACCES));
  }

  proto::ChunkRequest search = good;
  signer->SignRead(BlobId(3), Grant::Whole())
      .ToProto(search.mutable_search_tier()->mutable_grant());
  EXPECT_THAT(gate.Admit(search), FailsWith(EACCES));
  signer->SignRead(BlobId(), Grant::Whole()).ToProto(search.mutable_search_tier()->mutable_grant());
  EXPECT_OK(gate.Admit(search));
}

}  // namespace
}  // namespace millrace::stored
