// What counts where, and what a limit refuses.

#include <sys/stat.h>

#include <atomic>
#include <thread>

#include "metad/usage/usage_fixture.h"

namespace millrace::metad {
namespace {

class QuotaTest : public UsageTest {
 protected:
  const uint64_t a_ = client_.MakeDirectory(1, "a");
  const uint64_t b_ = client_.MakeDirectory(1, "b");
};

TEST_F(QuotaTest, BytesAreLimitedExactlyAndHolesAreFree) {
  Limit(a_, 100);
  const uint64_t file = FileOf(60, client_.MakeDirectory(a_, "deep"), "file");
  EXPECT_EQ(Write(file, 5000, 41), EDQUOT);
  EXPECT_EQ(client_.Stat(file).size(), 60);
  EXPECT_EQ(Write(file, 5000, 40), 0);
  client_.Do("set_attr { inode: $0 size: 1000000 }", file);
  EXPECT_EQ(Write(file, 10, 50), 0);
  EXPECT_EQ(Used(a_), Totals(100, 2));

  const proto::Error error =
      client_
          .Call(Parse("copy_range { from_inode: $0 to_inode: $0 to_offset: 100 length: 1 }", file))
          .error();
  EXPECT_EQ(error.code(), EDQUOT);
  EXPECT_THAT(error.message(), testing::HasSubstr(R"(100 B on "/a")"));
  client_.Do("fallocate { inode: $0 length: 30 punch: true }", file);
  EXPECT_EQ(Used(a_), Totals(70, 2));
  EXPECT_EQ(Used(1), Totals(70, 4));
}

TEST_F(QuotaTest, EveryLimitAboveHolds) {
  const uint64_t inner = client_.MakeDirectory(a_, "inner");
  Limit(a_, 0, 3);
  Limit(inner, 0, 1);
  EXPECT_EQ(Touch(inner, "1"), 0);
  EXPECT_EQ(Touch(inner, "2"), EDQUOT);
  Limit(inner, 0, 10);
  EXPECT_EQ(Touch(inner, "2"), 0);
  EXPECT_EQ(client_.Try("create { directory: $0 name: 'd' mode: 040755 }", inner), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(0, 3));
}

TEST_F(QuotaTest, ATreeBeyondItsLimitsCanDoAllButGrow) {
  const uint64_t below = client_.MakeDirectory(a_, "below");
  const uint64_t file = FileOf(100, a_, "file");
  client_.MakeDirectory(a_, "other");
  Limit(a_, 10, 1);
  EXPECT_EQ(Write(file, 0, 100), 0);
  EXPECT_EQ(Link(file, below, "link"), 0);
  EXPECT_EQ(Move(a_, "file", below, "file"), 0);
  EXPECT_EQ(Move(a_, "below", Lookup(a_, "other"), "below"), 0);
  EXPECT_EQ(Write(file, 100, 1), EDQUOT);
  client_.Do("set_attr { inode: $0 size: 50 }", file);
  TakeSnapshot(a_, "snapshot");
  EXPECT_EQ(Used(a_), Totals(50, 3));
}

TEST_F(QuotaTest, RenamesCarryUsageAndAreJudgedByTheirNetEffect) {
  const uint64_t tree = client_.MakeDirectory(a_, "tree");
  FileOf(70, tree, "posted");
  metad_.ReclaimAll();
  FileOf(30, tree, "still on a sheet");
  FileOf(50, b_, "old");
  Limit(b_, 149);
  EXPECT_EQ(Move(a_, "tree", b_, "tree"), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(100, 3));
  EXPECT_EQ(Used(b_), Totals(50, 1));
  EXPECT_EQ(Move(a_, "tree", b_, "old", "EXCHANGE"), 0);
  Restart();
  EXPECT_EQ(Used(a_), Totals(50, 1));
  EXPECT_EQ(Used(b_), Totals(100, 3));
  EXPECT_EQ(Move(a_, "tree", b_, "new"), EDQUOT);
  EXPECT_EQ(Move(a_, "tree", tree, "posted"), 0);
  EXPECT_EQ(Used(b_), Totals(80, 3));
}

TEST_F(QuotaTest, AFileCountsOnceAndFollowsItsOldestName) {
  const uint64_t c = client_.MakeDirectory(1, "c");
  const uint64_t file = FileOf(100, a_, "first");
  Limit(b_, 99);
  EXPECT_EQ(Link(file, b_, "second"), EDQUOT);
  Limit(b_, 100);
  EXPECT_EQ(Link(file, b_, "second"), 0);
  EXPECT_EQ(Move(a_, "first", c, "first"), 0);
  EXPECT_EQ(Write(file, 100, 20), 0);
  EXPECT_EQ(Used(a_), Totals(0, 0));
  EXPECT_EQ(Used(b_), Totals(0, 0));
  EXPECT_EQ(Used(c), Totals(120, 1));
  EXPECT_EQ(Move(b_, "second", b_, "renamed"), 0);

  // The one way beyond a limit.
  EXPECT_EQ(Unlink(c, "first"), 0);
  EXPECT_EQ(Used(b_), Totals(120, 1));
  EXPECT_EQ(Used(1), Totals(120, 4));
  const uint64_t next = FileOf(1, a_, "next");
  EXPECT_EQ(Link(next, b_, "next"), EDQUOT);
  EXPECT_EQ(Link(next, c, "next"), 0);
  EXPECT_EQ(Move(c, "next", b_, "next"), EDQUOT);
  EXPECT_THAT(
      client_
          .Do("import_entries { entries { directory: $0 name: 'n' attr { inode: $1 } } }", b_, next)
          .imported()
          .errors(),
      testing::ElementsAre(EDQUOT));
}

TEST_F(QuotaTest, AnUnnamedFileCountsWhenItIsNamed) {
  FileOf(80, a_, "old");
  Limit(a_, 100);
  const uint64_t file = Unnamed(a_, S_IFREG | 0644);
  EXPECT_EQ(Write(file, 0, 90), 0);
  EXPECT_EQ(Write(file, 90, 11), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(80, 1));
  EXPECT_EQ(Link(file, a_, "new"), EDQUOT);
  EXPECT_EQ(Link(file, a_, "old", /*replace=*/true), 0);
  EXPECT_EQ(Used(a_), Totals(90, 1));
}

TEST_F(QuotaTest, AManifestMayBeLargerThanTheQuota) {
  Limit(a_, 10);
  const uint64_t view = OpenView(a_, "v1");
  Scan(view);
  const uint64_t manifest = Unnamed(a_, S_IFREG | 0600);
  client_.AppendBlob(manifest, 500);
  client_.Do("publish_snapshot { view: $0 snapshot { manifest: $1 } }", view, manifest);
  EXPECT_EQ(Used(1), Totals(0, 2));
  client_.Do("delete_snapshot { directory: $0 name: 'v1' }", a_);
  Settle();
  EXPECT_EQ(Used(1), Totals(0, 2));
}

TEST_F(QuotaTest, AnImportFitsWholeOrNotAtAll) {
  const std::string_view import = R"(import_entries {
      entries { directory: $0 name: 'd' attr { mode: 040755 } }
      entries { name: 'f' attr { mode: 0100644 size: 3 } extents { length: 3 data: 'abc' } }
      in_entry: [0, 1] })";
  Limit(a_, 2);
  EXPECT_EQ(client_.Try(import, a_), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(0, 0));
  Limit(a_, 3);
  EXPECT_EQ(client_.Try(import, a_), 0);
  EXPECT_EQ(Used(a_), Totals(3, 2));
  EXPECT_EQ(Used(Lookup(a_, "d")), Totals(3, 1));
}

TEST_F(QuotaTest, ACloneCountsWhenItIsPublished) {
  const uint64_t tree = Unnamed(a_, S_IFDIR | 0755);
  ImportPack(tree, 3);
  EXPECT_EQ(Used(1), Totals(0, 2));
  Limit(a_, 0, 3);
  EXPECT_EQ(Publish(tree, a_, "clone"), EDQUOT);
  Limit(a_, 0, 4);
  EXPECT_EQ(Publish(tree, a_, "clone"), 0);
  EXPECT_EQ(Used(a_), Totals(300, 4));
}

TEST_F(QuotaTest, ARestoreExchangesUsageAndKeepsTheLimit) {
  const uint64_t old = FileOf(150, a_, "old");
  const uint64_t shared = FileOf(7, a_, "shared");
  ASSERT_EQ(Link(shared, b_, "shared"), 0);
  const uint64_t tree = Unnamed(a_, S_IFDIR | 0755, /*to_replace=*/true);
  const uint64_t fresh = ImportPack(tree, 2)[0];
  Limit(a_, 199);
  EXPECT_EQ(Publish(tree, a_), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(157, 2));
  Limit(a_, 200);
  EXPECT_EQ(Publish(tree, a_), 0);

  // Both have the directory as their parent, but only one is in it.
  EXPECT_EQ(Write(old, 150, 10), 0);
  EXPECT_EQ(Write(fresh, 100, 1), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(200, 2));
  Settle();
  EXPECT_EQ(Used(b_), Totals(7, 1));
  EXPECT_EQ(Used(1), Totals(207, 5));
  EXPECT_EQ(Count(Table::kAccounts), 3);
  EXPECT_EQ(Count(Table::kSheets), 0);
}

TEST_F(QuotaTest, SpaceShowsTheLimitsWithTheLeastRoom) {
  const uint64_t inner = client_.MakeDirectory(a_, "inner");
  const uint64_t file = FileOf(10, inner, "file");
  FileOf(80, a_, "beside");
  Limit(a_, 100, 1000);
  Limit(inner, 50, 5);
  for (const uint64_t inode : {inner, file}) {
    const proto::Quota quota = client_.Do("get_space { directory: $0 }", inode).quota();
    EXPECT_EQ(Totals(quota.used_bytes(), quota.used_files()), Totals(90, 1));
    EXPECT_EQ(Totals(quota.limit_bytes(), quota.limit_files()), Totals(100, 5));
  }
  EXPECT_EQ(client_.Do("get_space { directory: $0 }", b_).quota().limit_bytes(), 0);
}

TEST_F(QuotaTest, TheOwnerOfTheDirectoryAboveSetsIt) {
  client_.Do("set_attr { inode: 1 uid: 0 }");
  client_.Do("set_attr { inode: $0 uid: 7 }", a_);
  client_.Do("set_attr { inode: $0 mode: 0711 }", b_);
  const uint64_t inner = client_.MakeDirectory(a_, "inner");
  const uint64_t file = client_.MakeFile(a_, "file");
  client_.credentials = Parse<proto::Credentials>("uid: 7 gid: 7");
  EXPECT_EQ(client_.Try("set_quota { directory: $0 limit_files: 1 }", a_), EPERM);
  EXPECT_EQ(client_.Try("set_quota { directory: 1 limit_files: 1 }"), EPERM);
  EXPECT_EQ(client_.Try("set_quota { directory: $0 limit_files: 1 }", file), ENOTDIR);
  EXPECT_EQ(client_.Try("get_quota { directory: $0 }", b_), EACCES);
  client_.Do("set_quota { directory: $0 limit_files: 1 }", inner);
  const proto::Quota quota =
      client_.Do("set_quota { directory: $0 limit_bytes: 9 }", inner).quota();
  EXPECT_EQ(Totals(quota.limit_bytes(), quota.limit_files()), Totals(9, 1));
}

TEST_F(QuotaTest, ALimitIsDurableWhenItHasBeenSet) {
  FileOf(5, a_, "file");
  Limit(a_, 0, 1);
  metad_.CutPower();
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(Touch(a_, "another"), EDQUOT);
}

TEST_F(QuotaTest, RacingClientsFillItExactly) {
  constexpr int kLimit = 300;
  const uint64_t left = client_.MakeDirectory(a_, "left");
  const uint64_t right = client_.MakeDirectory(a_, "right");
  const uint64_t moving = client_.MakeDirectory(left, "moving");
  Limit(a_, 0, 3 + kLimit);
  std::atomic<int> made = 0;
  std::atomic<int> running = 4;
  std::vector<std::jthread> threads;
  for (const uint64_t directory : {a_, left, right, moving}) {
    threads.emplace_back([&, directory] {
      TestClient client(metad_);
      int error = 0;
      for (int i = 0; error == 0; ++i) {
        error = client.Try("create { directory: $0 name: '$1' mode: $2 }", directory, i,
                           i % 4 == 0 ? 040755 : 0100644);
        if (error == 0) ++made;
      }
      EXPECT_EQ(error, EDQUOT);
      --running;
    });
  }
  while (running > 0) {
    EXPECT_EQ(Move(left, "moving", right, "moving"), 0);
    metad_.ReclaimAll();
    EXPECT_EQ(Move(right, "moving", left, "moving"), 0);
  }
  threads.clear();
  EXPECT_EQ(made, kLimit);
  EXPECT_EQ(Used(a_), Totals(0, 3 + kLimit));
}

}  // namespace
}  // namespace millrace::metad
