#include "common/tier_object.h"

#include <string>
#include <vector>

#include "common/checksum.h"
#include "common/testing.h"

namespace millrace::tier_object {
namespace {

TEST(TierObjectTest, LiesAsTheManualSays) {
  const std::vector<Member> members = {{BlobId(7), 1}, {BlobId(9), 4097}};
  EXPECT_THAT(Offsets(members), testing::ElementsAre(56, 61, 4166));
  const std::string index = EncodeIndex(members);
  EXPECT_EQ(index.substr(0, 32), std::string("MILLTIER\1\0\0\0\2\0\0\0"
                                             "\7\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0",
                                             32));
  ASSERT_OK_AND_ASSIGN(const auto decoded, DecodeIndex(index + "frames"));
  EXPECT_EQ(decoded, members);
}

TEST(TierObjectTest, AnIndexThatIsChangedOrCutIsRefused) {
  const std::string index = EncodeIndex(std::vector<Member>{{BlobId(7), 1}, {BlobId(9), 4097}});
  for (size_t at = 0; at < index.size(); ++at) {
    EXPECT_THAT(DecodeIndex(index.substr(0, at)), FailsWith(EBADMSG));
    std::string changed = index;
    changed[at] ^= 0x40;
    EXPECT_THAT(DecodeIndex(changed), FailsWith(at >= 8 && at < 12 ? ENOTSUP : EBADMSG)) << at;
  }
}

TEST(TierObjectTest, OnlyALoneBlobMayExceedTheGatheredSize) {
  using Members = std::vector<Member>;
  EXPECT_TRUE(Fit(Members{{BlobId(1), kMaxBlobSize}}));
  EXPECT_TRUE(Fit(Members(kMaxMembers, {BlobId(1), 1})));
  EXPECT_FALSE(Fit(Members{{BlobId(1), kGatheredBytes}, {BlobId(2), 1}}));
  EXPECT_FALSE(Fit(Members(kMaxMembers + 1, {BlobId(1), 1})));
  EXPECT_FALSE(Fit(Members{{BlobId(1), 0}}));
  EXPECT_FALSE(Fit(Members{}));
}

TEST(TierObjectTest, FramesPassOnlyUnchangedAndInTheirOwnPlace) {
  const BlobId blob(7);
  const std::string bytes = Noise(1, kFrameSize + 10);
  std::string framed;
  AppendFrames(blob, kFrameSize, bytes, framed);
  std::string back(bytes.size(), '\0');
  EXPECT_EQ(TakeFrames(blob, kFrameSize, framed, back), FrameChecksums(blob, kFrameSize, bytes));
  EXPECT_EQ(back, bytes);
  EXPECT_FALSE(TakeFrames(blob, 0, framed, back));
  EXPECT_FALSE(TakeFrames(BlobId(8), kFrameSize, framed, back));
  for (size_t at = 0; at < framed.size(); ++at) {
    std::string changed = framed;
    changed[at] ^= 1;
    EXPECT_FALSE(TakeFrames(blob, kFrameSize, changed, back)) << at;
  }
}

}  // namespace
}  // namespace millrace::tier_object
