// Random writes, imports, snapshots, clones, restores and deletes against a model, with clients and
// metad dying in the middle of them. Then the references are audited against the chunks.

#include "metad/audit/audit.h"

#include <sys/stat.h>

#include <map>
#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/bulk/import_batch.h"
#include "client/trees/operations.h"
#include "stored/store/index.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

using testing::IsEmpty;

constexpr size_t kTargets = 3;
constexpr size_t kCallsOfAClone = 14;
constexpr absl::Duration kClientTimeout = absl::Seconds(4);

absl::Status AddChunks(const std::filesystem::path& target, metad::Inventory& inventory) {
  stored::Complaints complaints;
  stored::Index index(target / "index", complaints);
  RETURN_IF_ERROR(index.Reopen());
  ASSIGN_OR_RETURN(const stored::Index::Summary summary, index.Summarize());
  return index.Scan(
      {}, BlobId(kMaxLocalId), [&](const stored::ChunkKey& key, const stored::ChunkRecord& chunk) {
        inventory[{.target = summary.membership.target, .blob = key.blob, .chunk = key.chunk}] =
            chunk.length;
        return true;
      });
}

class AuditTest : public testing::TestWithParam<int> {
 protected:
  using Tree = std::map<std::string, std::string>;  // From "/name" or "/sub/name" to the bytes.
  using Operation = std::function<absl::Status(TappedClient&, client::Context&)>;

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  template <typename Map>
  auto& AnyOf(Map& map) {
    return *std::next(map.begin(), static_cast<int>(Below(map.size())));
  }
  std::string AnyFile() { return absl::StrCat(Below(2) == 0 ? "/" : "/sub/", Below(6)); }
  std::string AnyBytes() { return Noise(random_(), 1 + Below(Below(8) == 0 ? 3 * kMiB : 20'000)); }
  static std::string OwnerOf(const std::string& snapshot) {
    return snapshot.substr(0, snapshot.find("/."));
  }
  static std::string NameOf(const std::string& path) { return path.substr(path.rfind('/') + 1); }
  static InodeId InodeOf(TappedClient& client, const std::string& path) {
    return InodeId(client.Stat(path).value_or(proto::Attr()).inode());
  }

  // None if there is no such tree.
  std::optional<Tree> Read(const std::string& top) {
    if (ErrnoOf(client_->Stat(top).status()) == ENOENT) return std::nullopt;
    Tree tree;
    for (const std::string directory : {"/", "/sub/"}) {
      const auto entries = client_->List(top + directory);
      EXPECT_OK(entries);
      for (const DirectoryEntry& entry : entries.value_or(std::vector<DirectoryEntry>())) {
        if (entry.name == "sub") continue;
        const auto bytes = ReadFile(*client_, absl::StrCat(top, directory, entry.name));
        EXPECT_OK(bytes);
        tree[directory + entry.name] = bytes.value_or("");
      }
    }
    return tree;
  }

  void RestartMetad() {
    cluster_.StopMetad();
    cluster_.StartMetad();
  }

  void Verify() {
    for (const auto* model : {&trees_, &snapshots_}) {
      for (const auto& [path, tree] : *model) ASSERT_TRUE(Read(path) == tree) << path;
    }
  }

  // Runs an operation that makes `path` hold `wanted`, in a client of its own, and lets something
  // go wrong. The path must then hold what it did before or, as it must after success, `wanted`.
  void Disturb(std::map<std::string, Tree>& model, const std::string& path, const Tree& wanted,
               const Operation& operation) {
    const uint64_t trouble = Below(4);
    absl::Status status;
    {
      TappedClient worker(cluster_,
                          {.timeout = trouble == 0 ? absl::Milliseconds(300) : absl::Minutes(1)});
      if (trouble == 2) {
        worker.LoseReplyTo(&model == &trees_ ? proto::Request::kPublishTree
                                             : proto::Request::kPublishSnapshot);
      }
      worker.AfterCalls(Below(kCallsOfAClone), [this, &worker, trouble] {
        if (trouble == 0) worker.SetCutOff(true);  // For good: to metad, it has been killed.
        if (trouble == 1) RestartMetad();
      });
      client::Context context = worker.NewContext();
      status = operation(worker, context);
      worker.AfterCalls(0, nullptr);
    }
    ASSERT_TRUE(status.ok() || trouble < 2) << status;
    const std::optional<Tree> found = Read(path);
    if (status.ok() || found == wanted) {
      ASSERT_TRUE(found == wanted) << path;
      model[path] = wanted;
    } else {
      ASSERT_TRUE(model.contains(path) ? found == model[path] : !found) << path << ": " << status;
    }
  }

  void Write() {
    auto& [top, tree] = AnyOf(trees_);
    const std::string name = AnyFile();
    const std::string bytes = AnyBytes();
    std::string& contents = tree[name];
    const uint64_t offset = Below(contents.size() + 1);
    ASSERT_OK_AND_ASSIGN(File file, client_->Open(top + name, O_WRONLY | O_CREAT));
    ASSERT_OK(file.Write(offset, bytes));
    ASSERT_OK(file.Close());
    contents.replace(offset, bytes.size(), bytes);
  }

  void Import() {
    auto& [top, tree] = AnyOf(trees_);
    TappedClient worker(cluster_);
    ASSERT_OK_AND_ASSIGN(const proto::Attr directory, worker.Stat(top + "/sub"));
    client::Context context = worker.NewContext();
    client::ImportBatch batch(worker.files().data_path(), context, directory.layout());
    for (int i = 0; i < 6; ++i) {
      const std::string& bytes = tree[absl::StrCat("/sub/", i)] = AnyBytes();
      proto::TreeEntry file;
      file.set_directory(directory.inode());
      file.set_name(absl::StrCat(i));
      file.mutable_attr()->set_mode(S_IFREG | 0666);
      file.mutable_attr()->set_size(bytes.size());
      ASSERT_OK(batch.Write(file, 0, bytes));
      batch.Add(std::move(file));
    }
    EXPECT_THAT(batch.Commit(), testing::Each(IsOk()));
  }

  void Unlink() {
    auto& [top, tree] = AnyOf(trees_);
    while (!tree.empty() && Below(4) != 0) {
      const std::string name = AnyOf(tree).first;
      ASSERT_OK(client_->Unlink(top + name));
      tree.erase(name);
    }
  }

  void TakeSnapshot(const std::string& name) {
    const auto& source = AnyOf(trees_);
    Disturb(snapshots_, absl::StrCat(source.first, "/.snapshots/", name), source.second,
            [&](TappedClient& worker, client::Context& context) {
              proto::Snapshot description;
              description.set_directory(InodeOf(worker, source.first).value());
              description.set_name(name);
              return client::CreateSnapshot(worker.files(), context, description, nullptr).status();
            });
  }

  // Without a name, it restores.
  void Clone(const std::string& name) {
    if (name.empty() && snapshots_.empty()) return;
    const auto& source =
        AnyOf(name.empty() || (!snapshots_.empty() && Below(2) == 0) ? snapshots_ : trees_);
    const std::string directory = name.empty() ? OwnerOf(source.first) : "/";
    Disturb(trees_, directory + name, source.second,
            [&](TappedClient& worker, client::Context& context) {
              return client::CloneTree(worker.files(), context, InodeOf(worker, source.first),
                                       InodeOf(worker, directory), name, nullptr);
            });
  }

  void DeleteSnapshot(const std::string& path) {
    ASSERT_OK(client_->DeleteSnapshot(OwnerOf(path), NameOf(path)));
    snapshots_.erase(path);
  }

  void DeleteTree(const std::string& top) {
    for (const auto& [path, tree] : std::map(snapshots_)) {
      if (OwnerOf(path) == top) DeleteSnapshot(path);
    }
    for (const auto& [name, bytes] : trees_[top]) ASSERT_OK(client_->Unlink(top + name));
    ASSERT_OK(client_->RemoveDirectory(top + "/sub"));
    ASSERT_OK(client_->RemoveDirectory(top));
    trees_.erase(top);
  }

  void Step(const std::string& fresh_name) {
    const uint64_t choice = Below(20);
    if (choice < 5) return Write();
    if (choice < 7) return Import();
    if (choice < 9) return Unlink();
    if (choice < 13) return TakeSnapshot(fresh_name);
    if (choice < 17) return Clone(choice < 15 ? fresh_name : "");
    if (choice < 19 && !snapshots_.empty())
      return DeleteSnapshot(std::string(AnyOf(snapshots_).first));
    if (trees_.size() > 1) DeleteTree(std::string(AnyOf(trees_).first));
  }

  // Audits the stopped cluster, and gives it more time for as long as something is left to free.
  void AuditAtRest(metad::Audit& audit, metad::Inventory& inventory) {
    client_.reset();
    const std::filesystem::path directory = cluster_.directory();
    for (absl::Duration time = absl::Seconds(1); time < absl::Minutes(1); time *= 2) {
      absl::SleepFor(time);
      cluster_.StopMetad();
      inventory.clear();
      for (size_t target = 0; target < kTargets; ++target) {
        cluster_.StopTarget(target);
        ASSERT_OK(AddChunks(directory / absl::StrCat("target-", target), inventory));
      }
      ASSERT_OK_AND_ASSIGN(audit, metad::AuditDatabase(directory / "metad" / "db", inventory));
      ASSERT_THAT(audit.faults, IsEmpty());
      ASSERT_THAT(audit.missing, IsEmpty());
      cluster_.StartMetad();
      for (size_t target = 0; target < kTargets; ++target) cluster_.StartTarget(target);
      if (audit.chores == 0 && audit.leaked.empty()) break;
      time = std::max(time, kClientTimeout * 0.75);  // Each restart gives the dead more time.
    }
    EXPECT_EQ(audit.chores, 0);
    EXPECT_THAT(audit.leaked, IsEmpty());
    client_ = cluster_.Connect();
  }

  TestCluster cluster_{
      {.targets = kTargets, .lease = absl::Milliseconds(500), .client_timeout = kClientTimeout}};
  std::optional<Client> client_ = cluster_.Connect();
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  std::map<std::string, Tree> trees_;
  std::map<std::string, Tree> snapshots_;
};

TEST_P(AuditTest, NothingIsLostOrLeakedAndAllSpaceReturns) {
  ASSERT_OK(client_->MakeDirectory("/first"));
  ASSERT_OK(client_->MakeDirectory("/first/sub"));
  trees_["/first"] = {};
  for (int step = 0; step < 80; ++step) {
    SCOPED_TRACE(step);
    ASSERT_NO_FATAL_FAILURE(Step(absl::StrCat("n", step)));
    if (Below(12) == 0) RestartMetad();  // While it frees what that step has dropped.
  }
  metad::Audit audit;
  metad::Inventory inventory;
  ASSERT_NO_FATAL_FAILURE(AuditAtRest(audit, inventory));
  EXPECT_GT(audit.blobs, 0);
  EXPECT_EQ(audit.snapshots, snapshots_.size());
  ASSERT_NO_FATAL_FAILURE(Verify());

  while (!trees_.empty()) ASSERT_NO_FATAL_FAILURE(DeleteTree(std::string(trees_.begin()->first)));
  ASSERT_NO_FATAL_FAILURE(AuditAtRest(audit, inventory));
  EXPECT_EQ(audit.inodes, 1);
  EXPECT_EQ(audit.blobs, 0);
  EXPECT_THAT(inventory, IsEmpty());
  EXPECT_TRUE(Eventually([&] { return cluster_.UsedBytes() == 0; }));
}

INSTANTIATE_TEST_SUITE_P(Seeds, AuditTest, testing::Values(1, 2));

}  // namespace
}  // namespace millrace
