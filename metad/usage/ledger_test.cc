// Usage stays true through failed writes, damage, a full cache, and metads that did not keep it.

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "metad/audit/audit.h"
#include "metad/reclaim.h"
#include "metad/usage/usage_fixture.h"

namespace millrace::metad {
namespace {

class LedgerTest : public UsageTest {
 protected:
  template <typename Record>
  void Edit(const std::string& key, absl::FunctionRef<void(Record&)> edit) {
    Record record;
    ASSERT_OK(metad_.view().Load(key, record));
    edit(record);
    ASSERT_OK(metad_.journal().Append({{.key = key, .value = record.SerializeAsString()}}));
  }

  // As a metad that knows nothing of usage does when it starts.
  void BeginEpochWithoutUsage() {
    Edit<proto::StoreHeader>(Key(Table::kSingles, Single::kHeader),
                             [](auto& header) { header.set_epoch(header.epoch() + 1); });
  }

  std::vector<std::string> Faults() { return AuditStore(metad_.view()).value().faults; }

  const uint64_t a_ = client_.MakeDirectory(1, "a");
  const uint64_t b_ = client_.MakeDirectory(1, "b");
};

TEST_F(LedgerTest, ABatchThatFailsCountsForNothing) {
  const uint64_t tree = client_.MakeDirectory(a_, "tree");
  const uint64_t file = FileOf(10, tree, "file");
  metad_.journal().FailAppends(Error(ENOSPC));
  EXPECT_EQ(Write(file, 10, 10), ENOSPC);
  EXPECT_EQ(Move(a_, "tree", b_, "tree"), ENOSPC);
  EXPECT_EQ(client_.Try("create { directory: $0 name: 'd' mode: 040755 }", tree), ENOSPC);
  EXPECT_EQ(client_.Try("set_quota { directory: $0 limit_bytes: 1 }", a_), ENOSPC);
  EXPECT_EQ(ErrnoOf(Reclaim(metad_.core().tables()).status()), ENOSPC);
  metad_.journal().FailAppends(absl::OkStatus());
  EXPECT_EQ(Write(file, 10, 1), 0);
  metad_.ReclaimAll();
  EXPECT_EQ(Count(Table::kSheets), 0);
  EXPECT_EQ(Used(a_), Totals(11, 2));
  EXPECT_EQ(Used(b_), Totals(0, 0));
}

TEST_F(LedgerTest, ChangesInOneDirectoryShareASheetAndRewriteNoAccount) {
  metad_.ReclaimAll();
  for (int i = 0; i < 50; ++i) FileOf(1, a_, absl::StrCat(i));
  EXPECT_EQ(Count(Table::kSheets), 1);
  proto::AccountRecord root;
  ASSERT_OK(metad_.view().Load(Key(Table::kAccounts, kRootInode), root));
  EXPECT_EQ(root.files(), 2);
  metad_.ReclaimAll();
  ASSERT_OK(metad_.view().Load(Key(Table::kAccounts, kRootInode), root));
  EXPECT_EQ(root.files(), 52);
}

TEST_F(LedgerTest, MoreDirectoriesThanStayInMemory) {
  constexpr uint64_t kEach = 4096;
  const uint64_t batches = (Accounts::kMaxIdle / kEach) + 1;
  uint64_t last = 0;
  for (uint64_t batch = 0; batch < batches; ++batch) {
    proto::Request request;
    auto entry = Parse<proto::TreeEntry>("directory: $0 attr { mode: 040755 }",
                                         client_.MakeDirectory(a_, absl::StrCat(batch)));
    for (uint64_t i = 0; i < kEach; ++i) {
      entry.set_name(absl::StrCat(i));
      *request.mutable_import_entries()->add_entries() = entry;
    }
    last = client_.Call(request).imported().inodes(0);
  }
  FileOf(10, last, "pending while the others are forgotten");
  metad_.ReclaimAll();
  Limit(a_, 15);
  const uint64_t forgotten = Lookup(Lookup(a_, "0"), "0");
  EXPECT_EQ(Write(FileOf(5, forgotten, "file"), 5, 1), EDQUOT);
  EXPECT_EQ(Used(a_), Totals(15, (batches * (kEach + 1)) + 2));
}

TEST_F(LedgerTest, AStoreThatDidNotKeepUsageIsCountedAnew) {
  const uint64_t tree = Unnamed(a_, S_IFDIR | 0755, /*to_replace=*/true);
  const std::vector<uint64_t> files = ImportPack(tree, 3);
  ASSERT_EQ(Publish(tree, a_), 0);
  ASSERT_EQ(Link(files[0], a_, "again"), 0);
  ASSERT_EQ(Link(files[1], b_, "elsewhere"), 0);
  FileOf(5, client_.MakeDirectory(a_, "below"), "file");
  Limit(a_, 310);
  for (const uint64_t file : files) {
    Edit<proto::InodeRecord>(Key(Table::kInodes, file), [](auto& inode) {
      inode.clear_listed_in();
      for (auto& home : *inode.mutable_homes()) home.clear_listed_in();
    });
  }
  ASSERT_OK(metad_.journal().Append({{.key = Key(Table::kAccounts, b_)}}));
  BeginEpochWithoutUsage();

  Restart();
  EXPECT_EQ(Used(a_), Totals(305, 5));
  EXPECT_EQ(Used(1), Totals(305, 7));
  EXPECT_EQ(Write(files[2], 100, 6), EDQUOT);
  EXPECT_EQ(Unlink(a_, "1"), 0);
  EXPECT_EQ(Used(b_), Totals(100, 1));
}

TEST_F(LedgerTest, ADamagedSheetIsCountedAnew) {
  FileOf(10, a_, "file");
  metad_.Damage(Key(Table::kSheets, uint64_t{1}));
  Restart();
  EXPECT_EQ(Used(1), Totals(10, 3));
}

TEST_F(LedgerTest, AccountsThatLieInEachOtherGiveAnError) {
  metad_.ReclaimAll();
  Edit<proto::AccountRecord>(Key(Table::kAccounts, a_), [&](auto& one) { one.set_parent(b_); });
  Edit<proto::AccountRecord>(Key(Table::kAccounts, b_), [&](auto& one) { one.set_parent(a_); });
  metad_.Restart();
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_EQ(Touch(a_, "file"), EIO);
  EXPECT_EQ(Touch(1, "file"), 0);
  EXPECT_THAT(Faults(), testing::Contains(testing::HasSubstr("wrong place or limits")));
  BeginEpochWithoutUsage();
  Restart();
  EXPECT_EQ(Touch(a_, "file"), 0);
}

TEST_F(LedgerTest, TheAuditFindsWrongTotals) {
  FileOf(10, a_, "file");
  metad_.ReclaimAll();
  Edit<proto::AccountRecord>(Key(Table::kAccounts, a_), [](auto& one) { one.set_bytes(13); });
  ASSERT_OK(metad_.journal().Append({{.key = Key(Table::kAccounts, b_)}}));
  EXPECT_THAT(Faults(),
              testing::UnorderedElementsAre(
                  absl::StrCat("directory ", a_, " miscounts its usage by 3 bytes and 0 files"),
                  "directory 1 miscounts its usage by -3 bytes and 0 files",
                  absl::StrCat("directory ", b_, " has no account")));

  // An ordinary restart does not count anew.
  metad_.Restart();
  EXPECT_EQ(Faults().size(), 3);
  BeginEpochWithoutUsage();
  Restart();
}

}  // namespace
}  // namespace millrace::metad
