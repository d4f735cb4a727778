#include "metad/failover/overlay.h"

#include <map>
#include <random>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/testing.h"
#include "metad/failover/group.h"
#include "metad/store/database.h"

namespace millrace::metad {
namespace {

constexpr uint64_t kKeys = 24;

// The answers to some questions, which depend only on the seed.
std::string Examine(const View& view, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::array<uint64_t, 3> ids = {random() % kKeys, random() % kKeys, random() % kKeys};
  std::ranges::sort(ids);
  std::string seen;
  if (!view.Get(Key(Table::kInodes, ids[1]), seen).value()) seen = "absent";

  std::map<size_t, std::string> found;
  CHECK_OK(view.GetMany(Table::kInodes, ids, [&](size_t index, std::string_view value) {
    found[index] += value;
    return absl::OkStatus();
  }));
  for (const auto& [index, value] : found) absl::StrAppend(&seen, " [", index, "]", value);

  uint64_t wanted = 1 + (random() % 8);
  CHECK_OK(view.ScanFromBefore(Key(Table::kInodes, ids[random() % 2]), Key(Table::kInodes, ids[1]),
                               Key(Table::kInodes, ids[2]),
                               [&](std::string_view key, std::string_view value) {
                                 absl::StrAppend(&seen, " ", KeyNumber(key, 0), "=", value);
                                 return --wanted > 0;
                               }));
  return seen;
}

TEST(GroupTest, LaterWritesWinAndOneThatIsCutShortIsRefused) {
  std::array<std::string, 2> groups;
  AddToGroup("b", "old", groups[0]);
  AddToGroup("a", "", groups[0]);
  AddToGroup("b", std::nullopt, groups[1]);
  const Batch merged = MergeGroups(groups).value();
  ASSERT_EQ(merged.size(), 2);
  EXPECT_TRUE(merged[0].key == "a" && merged[0].value == "" && !merged[1].value);
  for (groups[1].pop_back(); !groups[1].empty(); groups[1].pop_back()) {
    EXPECT_THAT(MergeGroups(groups), FailsWith(EBADMSG));
  }
}

TEST(OverlayTest, ReadsAsADatabaseWithTheSameBatches) {
  const ScratchDirectory scratch;
  const auto model = Database::Open(scratch.path() / "model", {.create = true}).value();
  const auto base = Database::Open(scratch.path() / "base", {.create = true}).value();
  Overlay overlay(base->Snapshot(), 0);
  std::unique_ptr<View> model_then = model->Snapshot();
  std::unique_ptr<View> overlay_then = overlay.Snapshot();
  std::string on_its_way;
  uint64_t leads_to = 0;

  std::mt19937_64 random(1);
  for (int step = 0; step < 3000; ++step) {
    Batch batch(1 + (random() % 3));
    for (Write& write : batch) {
      write.key = Key(Table::kInodes, random() % kKeys);
      if (random() % 2 == 0) write.value = absl::StrCat(step);
    }
    overlay.Add(batch);
    ASSERT_OK(model->log().Append(batch));

    if (random() % 5 == 0) {
      ASSERT_OK(base->log().Append(MergeGroups({&on_its_way, 1}).value()));
      overlay.Settle(base->Snapshot(), leads_to);
      on_its_way.clear();
      leads_to = overlay.Collect(leads_to, on_its_way);
    }
    if (random() % 20 == 0) {
      model_then = model->Snapshot();
      overlay_then = overlay.Snapshot();
    }
    ASSERT_EQ(Examine(overlay, step), Examine(model->latest(), step)) << step;
    ASSERT_EQ(Examine(*overlay_then, step), Examine(*model_then, step)) << step;
  }
}

}  // namespace
}  // namespace millrace::metad
