#include <utility>
#include <vector>

#include "metad/trees/tree_fixture.h"

namespace millrace::metad {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

class PackTest : public TreeTest {
 protected:
  void Remove(int begin, int end) {
    for (int i = begin; i < end; ++i) client_.Do("remove { directory: 1 name: '$0' }", i);
    Settle();
    metad_.Pass(SparsePacks::kQuietPeriod);
  }
  proto::TreePage Find() { return client_.Do("find_sparse_packs {}").tree_page(); }
  void Repack(const proto::TreePage& page) {
    const uint64_t blob = client_.Allocate().id();
    proto::Request request =
        Parse("repack { blobs { id: $0 size: $1 } }", blob, 100 * page.entries_size());
    uint64_t offset = 0;
    for (proto::TreeEntry entry : page.entries()) {
      entry.mutable_extents(0)->set_blob(blob);
      entry.mutable_extents(0)->set_blob_offset(std::exchange(offset, offset + 100));
      *request.mutable_repack()->add_entries() = entry;
    }
    EXPECT_EQ(client_.Call(request).error().code(), 0);
  }
};

TEST_F(PackTest, ARewriteKeepsWhatWasWrittenMeanwhile) {
  const std::vector<uint64_t> files = ImportPack(1, 8);
  Remove(4, 8);
  EXPECT_FALSE(client_.Renew().has_sparse_packs());
  Remove(3, 4);
  Restart();
  metad_.Pass(SparsePacks::kQuietPeriod);
  EXPECT_TRUE(client_.Renew().has_sparse_packs());
  const proto::TreePage page = Find();
  ASSERT_THAT(page.entries(), SizeIs(3));
  EXPECT_THAT(Find().entries(), IsEmpty()) << "it has been lent";

  Remove(2, 3);
  client_.Do("commit { inode: $0 extents { length: 1 data: 'a' } }", files[1]);
  Repack(page);
  EXPECT_EQ(Walk(1), (Contents{{"0", "33188 0+100=2@0"}, {"1", "33188 0+1=0@0a 1+99=2@101"}}));
  EXPECT_EQ(Count(Table::kBlobs), 1);
  EXPECT_EQ(Count(Table::kSparsePacks), 0);
}

TEST_F(PackTest, ALargePackIsRewrittenInParts) {
  ImportPack(1, 2200);
  Remove(0, 1101);
  const proto::TreePage first = Find();
  EXPECT_FALSE(first.finished());
  Repack(first);
  EXPECT_TRUE(client_.Renew().has_sparse_packs());
  Repack(Find());
  EXPECT_EQ(Count(Table::kBlobs), 2);
  EXPECT_EQ(Count(Table::kSparsePacks), 0);
}

TEST_F(PackTest, WhatASnapshotHoldsIsNotWorthRewriting) {
  const uint64_t file = ImportPack(1, 8)[0];
  TakeSnapshot(1, "s");
  Remove(1, 8);
  constexpr std::string_view kLive = "get_extents { inode: $0 with_live_bytes: true }";
  EXPECT_THAT(client_.Do(kLive, file).live_bytes(), ElementsAre(800));
  EXPECT_THAT(Find().entries(), IsEmpty());
  client_.Do("delete_snapshot { directory: 1 name: 's' }");
  Remove(0, 0);
  EXPECT_THAT(client_.Do(kLive, file).live_bytes(), ElementsAre(100));

  client_.credentials.set_uid(5);
  EXPECT_THAT(Find().entries(), IsEmpty()) << "the file is another user's";
  EXPECT_EQ(client_.Try("repack { entries { attr { inode: $0 } } }", file), EACCES);
  client_.credentials.set_uid(0);
  metad_.Pass(SparsePacks::kQuietPeriod);
  EXPECT_THAT(Find().entries(), SizeIs(1));
}

}  // namespace
}  // namespace millrace::metad
