// After any calls, restarts and power cuts, each directory's usage is what a walk finds.

#include <sys/stat.h>

#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "metad/usage/usage_fixture.h"

namespace millrace::metad {
namespace {

class RandomUsageTest : public UsageTest, public testing::WithParamInterface<int> {
 protected:
  struct Name {
    uint64_t directory = 0;
    std::string name;
    proto::Attr attr;
  };

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  uint64_t AnyDirectory() { return directories_[Below(directories_.size())]; }
  std::string AnyWord() { return absl::StrCat(Below(6)); }
  bool MayLink() const { return GetParam() % 2 == 0; }

  // An unnamed tree with a file and a directory, of which one may be a link to `linked`.
  uint64_t BuildTree(uint64_t directory, bool to_replace, uint64_t linked) {
    const uint64_t tree = Unnamed(directory, S_IFDIR | 0755, to_replace);
    client_.Do(R"(import_entries {
        entries { directory: $0 name: '0' attr { mode: 040755 } }
        entries { name: '1' attr { mode: 0100644 size: 9 } extents { length: 3 data: 'abc' } }
        entries { directory: $0 name: '2' attr { mode: 0100644 inode: $1 } }
        in_entry: [0, 1, 0] })",
               tree, MayLink() ? linked : 0);
    return tree;
  }

  int DoAnything() {
    const uint64_t directory = AnyDirectory();
    const uint64_t kind = names_.empty() ? 0 : Below(40);
    if (kind < 10) {
      return client_.Try("create { directory: $0 name: '$1' mode: $2 }", directory, AnyWord(),
                         kind < 4 ? 040755 : 0100644);
    }
    const auto& [parent, name, attr] = names_[Below(names_.size())];
    if (kind < 18) {
      const uint64_t offset = Below(300);
      return Write(attr.inode(), offset, 1 + Below(100));
    }
    if (kind < 20) return client_.Try("set_attr { inode: $0 size: $1 }", attr.inode(), Below(300));
    if (kind < 27) {
      return Move(parent, name, directory, AnyWord(), kind < 22 ? "EXCHANGE" : "REPLACE");
    }
    if (kind < 31 && MayLink()) return Link(attr.inode(), directory, AnyWord(), kind < 29);
    if (kind < 36) {
      return client_.Try("remove { directory: $0 name: '$1' is_directory: $2 }", parent, name,
                         S_ISDIR(attr.mode()));
    }
    if (kind < 38) {
      const uint64_t bytes = Below(3) * 300;
      Limit(directory, bytes, directory == 1 ? 0 : Below(3) * 6);
      return 0;
    }
    const bool restore = kind == 38 && directory != 1;
    const int error =
        Publish(BuildTree(directory, restore, attr.inode()), directory, restore ? "" : AnyWord());
    // Until then, a file may still count in the tree that is being discarded.
    if (MayLink()) Settle();
    return error;
  }

  // Adds the names under the directory to `names_`, and checks its usage. A file that also has
  // names elsewhere may count here or there.
  void CheckTree(uint64_t directory) {
    directories_.push_back(directory);
    const size_t first = names_.size();
    const proto::Listing listing = client_.Do("list { directory: $0 }", directory).listing();
    for (const proto::Listing::Entry& entry : listing.entries()) {
      names_.push_back({directory, entry.name(), entry.node().attr()});
      if (S_ISDIR(entry.type())) CheckTree(entry.inode());
    }
    std::map<uint64_t, uint32_t> seen;
    Totals least;
    Totals most;
    for (const Name& name : std::span(names_).subspan(first)) {
      const uint32_t times = ++seen[name.attr.inode()];
      const auto count = [&](Totals& totals) {
        totals.first += name.attr.mapped_bytes();
        ++totals.second;
      };
      if (times == 1) count(most);
      if (S_ISDIR(name.attr.mode()) || times == name.attr.nlink()) count(least);
    }
    const Totals used = Used(directory);
    EXPECT_THAT(used.first, testing::AllOf(testing::Ge(least.first), testing::Le(most.first)));
    EXPECT_THAT(used.second, testing::AllOf(testing::Ge(least.second), testing::Le(most.second)));
  }

  void CheckAll() {
    names_.clear();
    directories_.clear();
    CheckTree(1);
  }

  std::map<uint64_t, proto::Quota> Quotas() {
    std::map<uint64_t, proto::Quota> quotas;
    for (const uint64_t id : directories_) {
      quotas[id] = client_.Do("get_quota { directory: $0 }", id).quota();
    }
    return quotas;
  }

  void ExpectNoGrowthBeyondLimits(std::map<uint64_t, proto::Quota> before) {
    for (const auto& [id, now] : Quotas()) {
      if (now.limit_bytes() != 0) {
        EXPECT_LE(now.used_bytes(), std::max(now.limit_bytes(), before[id].used_bytes()));
      }
      if (now.limit_files() != 0) {
        EXPECT_LE(now.used_files(), std::max(now.limit_files(), before[id].used_files()));
      }
    }
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  std::vector<Name> names_;
  std::vector<uint64_t> directories_;
};

TEST_P(RandomUsageTest, EqualsAWalk) {
  std::map<int, int> outcomes;
  CheckAll();
  for (int step = 1; step <= 400 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    auto before = MayLink() ? std::map<uint64_t, proto::Quota>() : Quotas();
    ++outcomes[DoAnything()];
    CheckAll();
    if (!MayLink()) ExpectNoGrowthBeyondLimits(std::move(before));
    if (Below(10) == 0) Settle();
    if (Below(25) == 0) {
      metad_.Restart(/*lost_batches=*/Below(6));
      ExpectConsistent(metad_.view());
      ASSERT_EQ(client_.Reconnect(), 0);
      if (MayLink()) Settle();
      CheckAll();
    }
  }
  EXPECT_EQ(outcomes[EIO], 0);
  EXPECT_GT(outcomes[0], 150);
  EXPECT_GT(outcomes[EDQUOT], 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomUsageTest, testing::Range(0, 6));

}  // namespace
}  // namespace millrace::metad
