// What administrators may ask about tiers, and what `status` tells them.

#include "metad/tiers/tier_fixture.h"

namespace millrace::metad {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

TEST_F(TieringTest, WhileS3IsDownNothingIsDroppedAndStatusSaysWhy) {
  const uint64_t dead = Offloaded(kChunk);
  is_down_ = true;
  Release(dead);
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  Live(10);
  EXPECT_FALSE(IsOffloaded(blob));
  EXPECT_EQ(Order({blob}, tier_, /*only_count=*/true).trouble(), "S3 is down");
  EXPECT_THAT(metad_.Status().problems(), testing::Contains(HasSubstr("S3 is down")));
  is_down_ = false;
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_THAT(metad_.Status().problems(), IsEmpty());
}

TEST_F(TieringTest, ReadsThatSucceedDoNotHideUploadsThatFail) {
  is_down_ = true;
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  Live(10);
  NewsOf(1).add_contacts()->set_tier(tier_);
  Hear(1);
  EXPECT_EQ(Order({blob}, tier_, /*only_count=*/true).trouble(), "S3 is down");
}

TEST_F(TieringTest, AMissingObjectIsAProblemOnlyWhileARecordPointsAtIt) {
  const uint64_t blob = Offloaded(kChunk);
  const auto miss = [&](uint64_t object) {
    for (const uint32_t target : {1, 2}) {
      *NewsOf(target).add_contacts() = Parse<proto::TierReport::Contact>(
          "tier: $0 failure: 'gone' missed { blob: $1 object: $2 }", tier_, blob, object);
      Hear(target);
    }
    return metad_.Status().tiers(0).trouble();
  };
  EXPECT_EQ(miss(7), "");
  EXPECT_EQ(miss(RecordOf(blob).tier().object()), "gone");
}

TEST_F(TieringTest, ReadsThatSucceedDoNotHideAMissingObject) {
  const uint64_t blob = Offloaded(kChunk);
  *NewsOf(1).add_contacts() =
      Parse<proto::TierReport::Contact>("tier: $0 failure: 'gone' missed { blob: $1 object: $2 }",
                                        tier_, blob, RecordOf(blob).tier().object());
  Hear(1);
  NewsOf(2).add_contacts()->set_tier(tier_);
  Hear(2);
  EXPECT_EQ(metad_.Status().tiers(0).trouble(), "gone");
  Live(130);
  EXPECT_EQ(metad_.Status().tiers(0).trouble(), "");
}

TEST_F(TieringTest, ANewEndpointMustHaveTheObjectsAndGetsTheUploadsAnew) {
  const auto move = [&](int listed) {
    return Request("add { name: 'cold' url: 's3://b/cold' endpoint: 'new' } objects_listed: $0",
                   listed)
        .error()
        .code();
  };
  Offloaded(kChunk);
  EXPECT_EQ(move(0), ENOTEMPTY);
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  EXPECT_EQ(move(1), 0);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_NE(RecordOf(blob).tier().object(), order.object());
}

TEST_F(TieringTest, OnlyTargetsHearOfCredentials) {
  EXPECT_EQ(Hear(1).tiers(0).secret_key(), "hush");
  EXPECT_THAT(metad_.Status().SerializeAsString(), Not(HasSubstr("hush")));
  SetPolicy(1, 100);
  EXPECT_THAT(metad_.Status().tiers(0).policies(), IsEmpty())
      << "their paths are not for everybody";
}

TEST_F(TieringTest, BadRequestsAreRefused) {
  const auto refusal = [&](const auto&... words) { return Request(words...).error().code(); };
  EXPECT_EQ(refusal("add { name: 'a b' url: 's3://b' }"), EINVAL);
  EXPECT_EQ(refusal("add { name: 'cold' url: 's3://b/other' }"), EEXIST);
  EXPECT_EQ(refusal("add { name: 'other' url: 's3://b/cold' }"), EEXIST);
  EXPECT_EQ(refusal("move { tier: 2 }"), ENOENT);
  EXPECT_EQ(refusal("set_policy { inode: 1 tier: $0 }", tier_), EINVAL);
  EXPECT_EQ(refusal("set_policy { inode: 999999 tier: $0 idle_seconds: 1 }", tier_), EINVAL);
  EXPECT_EQ(refusal("set_policy { inode: 1 }"), ENOENT);
  EXPECT_EQ(refusal("adopt { index { tier: $0 object: 1 blobs: 1 } }", tier_), EINVAL);
  EXPECT_EQ(refusal(""), ENOSYS);
  const uint64_t blob = Offloaded(kChunk);
  EXPECT_EQ(refusal("remove: $0", tier_), EBUSY);
  Release(blob);
  Live();
  EXPECT_EQ(refusal("remove: $0", tier_), 0);
}

}  // namespace
}  // namespace millrace::metad
