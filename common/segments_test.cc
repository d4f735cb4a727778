#include "common/segments.h"

#include <random>

#include "common/testing.h"
#include "proto/types.pb.h"

namespace millrace {
namespace {

SegmentTable RandomTable(std::mt19937_64& random) {
  SegmentTable table;
  for (int count = 1 + static_cast<int>(random() % 30); count > 0; --count) {
    const uint64_t plain = kMinSegmentSize + (random() % (kMaxSegmentSize - kMinSegmentSize));
    table.Append(plain, random() % 3 == 0 ? plain : 1 + (random() % plain));
  }
  return table;
}

TEST(SegmentTableTest, ASliceCutsOnlyWhatIsNotCompressed) {
  SegmentTable table;
  table.Append(100, 100);
  table.Append(100, 100);
  table.Append(8000, 50);
  table.Append(300, 300);
  EXPECT_EQ(table.size(), 3);
  EXPECT_EQ(table.StoredFor({10, 20}), (ByteRange{10, 20}));
  EXPECT_EQ(table.StoredFor({150, 51}), (ByteRange{150, 100}));
  EXPECT_EQ(table.StoredFor({5000, 1}), (ByteRange{200, 50}));
  EXPECT_EQ(table.StoredFor({8200, 7}), (ByteRange{250, 7}));
  EXPECT_EQ(table.Slice({5000, 3210}).plain(), (ByteRange{200, 8010}));
  EXPECT_FALSE(table.Covers({8400, 101}));
  EXPECT_FALSE(table.Covers({1, UINT64_MAX}));
}

TEST(SegmentTableTest, SlicesSurviveTheWireAndJoinAgain) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    const SegmentTable table = RandomTable(random);
    SegmentTable joined;
    for (ByteRange part; part.end() < table.plain().length;) {
      part = {part.end(), 1 + (random() % std::min<uint64_t>(table.plain().length - part.end(),
                                                             3 * uint64_t{kMaxSegmentSize}))};
      const SegmentTable slice = table.Slice(part);
      ASSERT_TRUE(slice.Covers(part));
      ASSERT_EQ(slice.stored(), table.StoredFor(part));
      proto::Segments wire;
      slice.ToProto(wire);
      ASSERT_EQ(SegmentTable::FromProto(wire), slice);
      ASSERT_TRUE(joined.Extend(slice));
    }
    ASSERT_EQ(joined, table);
  }
}

TEST(SegmentTableTest, ASliceThatDoesNotFollowIsNotJoined) {
  SegmentTable table;
  for (int i = 0; i < 3; ++i) table.Append(8000, 50);
  EXPECT_FALSE(table.Slice({0, 1}).Extend(table.Slice({16000, 1})));
}

TEST(SegmentTableTest, ATableLongerThanABlobIsRefused) {
  proto::Segments wire;
  wire.add_plain_lengths(kMaxBlobSize);
  wire.add_stored_lengths(kMaxBlobSize);
  EXPECT_TRUE(SegmentTable::FromProto(wire).has_value());
  wire.add_plain_lengths(UINT32_MAX);
  wire.add_stored_lengths(UINT32_MAX);
  EXPECT_FALSE(SegmentTable::FromProto(wire).has_value());
}

}  // namespace
}  // namespace millrace
