#include "metad/testing/promises.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace millrace::metad {
namespace {

using Breaches = std::vector<std::string>;

void JudgeRecords(Database& database, const Promises& promises, Breaches& breaches) {
  if (database.log().position() < promises.journal_position) {
    breaches.emplace_back("the journal went back");
  }
  const Audit audit = AuditStore(database.latest(), &promises.chunks).value();
  if (!audit.missing.empty()) breaches.emplace_back("a blob's chunks are gone");
  if (!audit.leaked.empty()) breaches.emplace_back("chunks belong to nothing");
  for (const auto& [id, generation] : promises.moves) {
    proto::StoredBlob blob;
    if (database.latest().Find(Key(Table::kBlobs, id), blob).value() &&
        blob.last_generation() < generation) {
      breaches.emplace_back("a generation is reused");
    }
  }
  proto::TargetRecord target;
  const auto find = [&](uint32_t id) {
    return database.latest().Find(Key(Table::kTargets, id), target).value();
  };
  if (find(promises.draining) && target.stage() != proto::STAGE_DRAINING &&
      target.stage() != proto::STAGE_DRAINED) {
    breaches.emplace_back("a drain is forgotten");
  }
  if (find(promises.trusting) && target.ahead()) breaches.emplace_back("trust is forgotten");
}

void JudgeIds(TestMetad& metad, TestClient& client, const Promises& promises, Breaches& breaches) {
  const auto expect_new = [&](std::string_view what, uint64_t id, uint64_t highest) {
    if (id <= highest) breaches.push_back(absl::StrCat(what, " is reused"));
  };
  expect_new("an epoch", metad.core().tables().store.header().epoch(), promises.epoch);
  expect_new("a client id", client.id().value(), promises.client);

  proto::Heartbeat newcomer = TestMetad::HeartbeatOf(99);
  newcomer.clear_target();
  expect_new("a target id", metad.Send(newcomer).target(), promises.target);
  expect_new("a blob id", client.Allocate(/*copies=*/1).id(), promises.blob);
  const proto::Response made = client.Do("create { directory: 1 mode: 0100600 unnamed: true }");
  expect_new("an inode id", made.node().attr().inode(), promises.inode);
}

}  // namespace

std::string DescribeTree(TestClient& client, uint64_t directory) {
  const proto::Response listed = client.Do("list { directory: $0 with_extents: true }", directory);
  CHECK(listed.listing().finished());
  std::string text = absl::StrCat(listed.node().attr().snapshot_count(), " snapshots;");
  for (const proto::Listing::Entry& entry : listed.listing().entries()) {
    absl::StrAppend(&text, " ", entry.name(), "=", entry.inode(), "(", entry.node().attr().size());
    for (const proto::Extent& extent : entry.node().extents().extents()) {
      absl::StrAppend(&text, " ", extent.offset(), "+", extent.length(), ":", extent.blob(), "@",
                      extent.blob_offset(), extent.data());
    }
    if (S_ISDIR(entry.type())) absl::StrAppend(&text, " ", DescribeTree(client, entry.inode()));
    text += ")";
  }
  return text;
}

std::string BrokenPromises(std::unique_ptr<Database> database, const Promises& promises,
                           std::span<const std::string> trees) {
  std::string header;
  if (!database->latest().Get(Key(Table::kSingles, Single::kHeader), header).value()) {
    return promises.formatted ? "the store is empty" : "";
  }
  Breaches breaches;
  JudgeRecords(*database, promises, breaches);

  TestMetad metad(std::move(database), "after the cut");  // It checks the invariants as it ends.
  metad.Pass(TestMetad::kLease);
  TestClient client(metad);
  client.credentials.set_checked(true);
  const auto found = std::ranges::find(trees.rbegin(), trees.rend(), DescribeTree(client));
  if (found == trees.rend()) {
    breaches.emplace_back("the tree is as it never was");
  } else if (std::cmp_less_equal(trees.rend() - found, promises.oldest_tree)) {
    breaches.emplace_back("a durable change is lost");
  }
  JudgeIds(metad, client, promises, breaches);
  return absl::StrJoin(breaches, ", ");
}

}  // namespace millrace::metad
