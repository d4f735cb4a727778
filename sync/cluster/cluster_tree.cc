#include "sync/cluster/cluster_tree.h"

#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/bulk/import_batch.h"
#include "client/bulk/repacker.h"
#include "client/own_credentials.h"
#include "client/path_walk.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/warning.h"
#include "sync/cluster/cluster_files.h"

namespace millrace::sync {
namespace {

namespace fs = std::filesystem;

// metad offers a pack once its dead files have been freed, and it has been left alone for a moment.
// There may be no other client to take it, so a sync that has dropped many files waits for that.
constexpr uint64_t kWorthWaitingFor = 500;
constexpr absl::Duration kUntilPacksAreDue = absl::Seconds(5);
constexpr int kLooks = 50;

struct ClusterDirectory : Directory {
  proto::Layout layout;
};

InodeId InodeOf(const Directory& directory) { return ClusterFiles::InodeOf(directory.self); }

class Cluster final : public Tree {
 public:
  Cluster(std::unique_ptr<client::FileSystem> files, std::string path, Role role,
          std::function<bool()> interrupted)
      : files_(std::move(files)),
        path_(std::move(path)),
        role_(role),
        interrupted_(std::move(interrupted)) {}

  Traits traits() const override { return {.packs = true}; }
  proto::Credentials user() const override { return who_; }

  absl::StatusOr<std::string> Address() override {
    ASSIGN_OR_RETURN(const Ancestor ancestor, FindAncestor());
    // A snapshot never changes, so nothing that is written can lie inside it, or destroy it.
    if (ancestor.is_in_snapshot()) return absl::StrCat("snapshot:", path_, "/");
    client::Context context = NewContext();
    ASSIGN_OR_RETURN(fs::path path, files_->PathOf(context, ancestor.node->id()));
    for (const std::string& name : ancestor.missing) path /= name;
    return absl::StrCat("millrace:", files_->config().id, (path / "").native());
  }

  absl::StatusOr<DirectoryPtr> OpenRoot() override {
    if (role_ == Role::kDestination) {
      ASSIGN_OR_RETURN(const Ancestor ancestor, FindAncestor());
      if (ancestor.is_in_snapshot()) {
        return Error(EROFS, Quote(path_) + ": a snapshot cannot be changed");
      }
    }
    client::Context context = NewContext();
    const absl::StatusOr<client::NodePtr> node = client::Find(*files_, context, path_ + "/");
    RETURN_IF_ERROR(WithContext(node.status(), Quote(path_)));
    return Adopt(**node);
  }

  absl::StatusOr<DirectoryPtr> Open(const Directory& /*parent*/, const Entry& entry) override {
    client::Context context = NewContext();
    ASSIGN_OR_RETURN(const client::NodePtr node,
                     files_->GetAttr(context, ClusterFiles::InodeOf(entry)));
    return Adopt(*node);
  }

  absl::Status List(const Directory& directory, PageSink sink) override {
    client::Pages pages = files_->List(InodeOf(directory));
    if (role_ == Role::kDestination) pages.GiveAttributesOnly();
    for (uint64_t cursor = 0;;) {
      client::Context context = NewContext();
      const absl::StatusOr<client::Answer> answer = pages.Get(context, cursor);
      RETURN_IF_ERROR(WithContext(answer.status(), "cannot list the directory"));
      const proto::Listing& listing = answer->response.listing();
      std::vector<Entry> page(listing.entries_size());
      for (int i = 0; i < listing.entries_size(); ++i) {
        const proto::Listing::Entry& listed = listing.entries(i);
        page[i].name = listed.name();
        page[i].mode = listed.type();
        page[i].identity = {0, listed.inode()};
        if (answer->entries[i] == nullptr) {
          page[i].problem = Error(EACCES);
        } else {
          ClusterFiles::Fill(*answer->entries[i], page[i]);
        }
        cursor = listed.cursor();
      }
      RETURN_IF_ERROR(sink(std::move(page)));
      if (listing.finished()) return absl::OkStatus();
    }
  }

  absl::Status Describe(const Directory& directory, Entry& entry) override {
    ClusterFiles files = Files();
    ASSIGN_OR_RETURN(const client::NodePtr node,
                     files_->Lookup(files.context(), InodeOf(directory), entry.name));
    return node == nullptr ? Error(ENOENT) : files.Describe(*node, entry);
  }

  void Prefetch(std::span<Copy> copies) override { Files().Prefetch(copies); }

  absl::Status Read(const Directory& /*directory*/, Entry& entry, Sink sink) override {
    return Files().Read(entry, sink);
  }

  absl::StatusOr<DirectoryPtr> MakeRoot() override {
    ASSIGN_OR_RETURN(Ancestor ancestor, FindAncestor());
    for (const std::string& name : ancestor.missing) {
      const InodeId parent = ancestor.node->id();
      absl::StatusOr<client::NodePtr> made = Create(parent, name, ACCESSPERMS);
      if (ErrnoOf(made.status()) == EEXIST) {  // Another sync may share the parents.
        client::Context context = NewContext();
        ASSIGN_OR_RETURN(client::NodePtr found, files_->Lookup(context, parent, name));
        if (found != nullptr && S_ISDIR(found->attr.mode())) made = std::move(found);
      }
      RETURN_IF_ERROR(WithContext(made.status(), Quote(path_)));
      ancestor.node = *std::move(made);
    }
    return Adopt(*ancestor.node);
  }

  absl::StatusOr<DirectoryPtr> MakeDirectory(const Directory& parent, const std::string& name,
                                             uint32_t mode) override {
    ASSIGN_OR_RETURN(const client::NodePtr node, Create(InodeOf(parent), name, mode));
    return Adopt(*node);
  }

  void Put(std::span<Copy> copies, Reader read) override {
    const auto is_large = [](const Copy& copy) {
      return copy.entry.size > client::ImportBatch::kLargestFile && !copy.link_to;
    };
    std::vector<Copy*> small;
    for (Copy& copy : copies) {
      if (!is_large(copy)) small.push_back(&copy);
    }
    for (std::span<Copy*> rest = small; !rest.empty();) rest = rest.subspan(Import(rest, read));
    for (Copy& copy : copies) {
      if (is_large(copy)) copy.result = Files().PutLarge(copy, read);
    }
  }

  absl::Status Update(const Directory& /*directory*/, const Entry& wanted,
                      const Entry& old) override {
    return Files().SetAttributes(wanted, old);
  }

  absl::Status UpdateDirectory(const Directory& directory, const Entry& wanted,
                               std::optional<Summary> /*summary*/) override {
    return Files().SetAttributes(wanted, directory.self);
  }

  absl::Status Remove(const Directory& directory, const Entry& entry) override {
    client::Context context = NewContext();
    return files_->Remove(context, InodeOf(directory), entry.name, entry.is_directory());
  }

  absl::Status Finish(uint64_t dropped_files) override {
    client::Context context = NewContext();
    RETURN_IF_ERROR(files_->Sync(context));
    if (dropped_files == 0) return absl::OkStatus();
    if (dropped_files >= kWorthWaitingFor) {
      for (int i = 0; i < kLooks && !interrupted_(); ++i)
        absl::SleepFor(kUntilPacksAreDue / kLooks);
    }
    const absl::Status rewritten =
        RewriteSparsePacks(files_->data_path(), context, interrupted_).status();
    if (ErrnoOf(rewritten) == EINTR) return rewritten;
    if (!rewritten.ok()) {
      Warn(absl::StrCat("cannot rewrite a mostly dead pack: ", rewritten.message()));
    }
    return absl::OkStatus();
  }

 private:
  // The deepest directory of the path that exists, and the names below it.
  struct Ancestor {
    // The path would not tell, since links lead into snapshots and out of them.
    bool is_in_snapshot() const { return !client::IsLive(node->id()); }

    client::NodePtr node;
    std::vector<std::string> missing;
  };

  client::Context NewContext() const {
    return {.who = who_, .patience = Patience(files_->data_path().timeout, interrupted_)};
  }
  ClusterFiles Files() const { return {*files_, NewContext()}; }

  absl::StatusOr<Ancestor> FindAncestor() {
    client::Context context = NewContext();
    std::vector<std::string> missing;
    for (fs::path path = path_;; path = path.parent_path()) {
      absl::StatusOr<client::NodePtr> node = client::Find(*files_, context, path.native());
      if (node.ok()) return Ancestor{*std::move(node), std::move(missing)};
      const std::string name = path.filename();
      if (ErrnoOf(node.status()) != ENOENT || name == ".." || !path.has_relative_path()) {
        return WithContext(node.status(), Quote(path_));
      }
      if (!name.empty() && name != ".") missing.insert(missing.begin(), name);
    }
  }

  absl::StatusOr<DirectoryPtr> Adopt(const client::Node& node) {
    auto directory = std::make_unique<ClusterDirectory>();
    directory->layout = node.attr.layout();
    RETURN_IF_ERROR(Files().Describe(node, directory->self));
    return directory;
  }

  absl::StatusOr<client::NodePtr> Create(InodeId parent, const std::string& name, uint32_t mode) {
    proto::Create call;
    call.set_directory(parent.value());
    call.set_name(name);
    call.set_mode(S_IFDIR | mode);
    call.set_umask(umask_);
    client::Context context = NewContext();
    return files_->Create(context, std::move(call));
  }

  // Takes as many as one batch holds, and gives their number.
  size_t Import(std::span<Copy*> copies, Reader read) {
    const auto layout = [](const Copy* copy) -> const proto::Layout& {
      return static_cast<const ClusterDirectory*>(copy->to)->layout;
    };
    client::Context context = NewContext();
    client::ImportBatch batch(files_->data_path(), context, layout(copies.front()));
    std::vector<Copy*> added;
    size_t taken = 0;
    for (; taken < copies.size() && batch.Accepts(layout(copies[taken])); ++taken) {
      Copy& copy = *copies[taken];
      copy.result = AddTo(batch, copy, read);
      if (copy.result.ok()) added.push_back(&copy);
    }
    const std::vector<absl::StatusOr<InodeId>> inodes = batch.Commit();
    for (size_t i = 0; i < added.size(); ++i) {
      added[i]->result = inodes[i].status();
      added[i]->made = {0, inodes[i].value_or(InodeId()).value()};
    }
    return taken;
  }

  absl::Status AddTo(client::ImportBatch& batch, Copy& copy, Reader read) const {
    proto::TreeEntry file;
    file.set_directory(InodeOf(*copy.to).value());
    file.set_name(copy.entry.name);
    if (copy.link_to) {
      file.mutable_attr()->set_inode(copy.link_to->identity.second);
    } else {
      if (copy.entry.is_file()) {
        RETURN_IF_ERROR(read(copy, [&](uint64_t offset, std::span<const char> bytes) {
          return batch.Write(file, offset, bytes);
        }));
      }
      ClusterFiles::ToProto(copy.entry, file);
      if (copy.entry.uid == kAnyId) file.mutable_attr()->set_uid(who_.uid());
      if (const Entry& parent = copy.to->self; copy.entry.gid == kAnyId) {
        file.mutable_attr()->set_gid((parent.mode & S_ISGID) != 0 ? parent.gid : who_.gid());
      }
    }
    batch.Add(std::move(file));
    return absl::OkStatus();
  }

  const std::unique_ptr<client::FileSystem> files_;
  const std::string path_;
  const Role role_;
  const std::function<bool()> interrupted_;
  const proto::Credentials who_ = client::OwnCredentials(files_->config());
  const uint32_t umask_ = client::OwnUmask();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tree>> ClusterTree(const ClusterConfig& config, std::string path,
                                                  Role role, ClientOptions options) {
  options.metadata_cache_bytes = 32 * kMiB;  // Nothing is looked at twice.
  options.write_behind_bytes = 256 * kMiB;   // Every thread has a pack on its way.
  ASSIGN_OR_RETURN(auto files, client::FileSystem::Connect(config, options));
  return std::make_unique<Cluster>(std::move(files), std::move(path), role, options.interrupted);
}

}  // namespace millrace::sync
