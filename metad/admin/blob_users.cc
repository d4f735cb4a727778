// From blobs to the paths of the files and snapshots that use them.

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "metad/admin/admin.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

constexpr int kMaxBlobsAsked = 100'000;
constexpr int kMaxUsersNamed = 10'000;
constexpr size_t kMaxUserBytes = 8 * kMiB;

using BlobsByHolder = std::map<uint64_t, std::vector<uint64_t>>;

class UserList {
 public:
  UserList(const View& view, proto::AdminReply& reply) : view_(view), reply_(reply) {}

  void Add(InodeId directory, std::string_view name, std::span<const uint64_t> blobs) {
    reply_.set_user_count(reply_.user_count() + 1);
    if (reply_.users_size() == kMaxUsersNamed || bytes_ > kMaxUserBytes) return;
    const std::string above = DescribePath(view_, directory);
    proto::BlobUser& user = *reply_.add_users();
    user.set_path(absl::StrCat(above, above == "/" ? "" : "/", name));
    user.mutable_blobs()->Assign(blobs.begin(), blobs.end());
    bytes_ += user.ByteSizeLong();
  }

 private:
  const View& view_;
  proto::AdminReply& reply_;
  size_t bytes_ = 0;
};

// A file does not know its names, so all directories are searched.
absl::Status NameFiles(const View& view, const BlobsByHolder& holders, UserList& users) {
  absl::flat_hash_map<uint64_t, uint64_t> restored;  // From entries ids to directories.
  RETURN_IF_ERROR(view.ForEach<proto::InodeRecord>(
      Table::kInodes, [&](std::string_view, const proto::InodeRecord& inode) {
        if (inode.entries_id() != 0) restored[inode.entries_id()] = inode.attr().inode();
        return absl::OkStatus();
      }));
  return view.ForEach<proto::EntryBucket>(
      Table::kEntries, [&](std::string_view key, const proto::EntryBucket& bucket) {
        for (const proto::EntryBucket::Entry& entry : bucket.entries()) {
          const auto holder = holders.find(entry.inode());
          if (holder == holders.end()) continue;
          const auto directory = restored.find(KeyNumber(key, 0));
          users.Add(InodeId(directory == restored.end() ? KeyNumber(key, 0) : directory->second),
                    entry.name(), holder->second);
        }
        return absl::OkStatus();
      });
}

}  // namespace

absl::Status Perform(const Administration& admin, const proto::FindUsers& request,
                     proto::AdminReply& reply) {
  if (request.blobs_size() > kMaxBlobsAsked)
    return Error(E2BIG, "too many blobs are asked about at once");
  const std::unique_ptr<View> view = admin.store.Snapshot();
  BlobsByHolder holders;
  for (const uint64_t blob : std::set(request.blobs().begin(), request.blobs().end())) {
    const std::string prefix = Key(Table::kReferences, blob);
    RETURN_IF_ERROR(
        view->Scan(prefix, KeyAfter(prefix), [&](std::string_view key, std::string_view) {
          holders[KeyNumber(key, 1)].push_back(blob);
          return true;
        }));
  }
  if (holders.empty()) return absl::OkStatus();
  UserList users(*view, reply);
  RETURN_IF_ERROR(view->ForEach<proto::Snapshot>(
      Table::kSnapshots, [&](std::string_view, const proto::Snapshot& snapshot) {
        if (const auto holder = holders.find(snapshot.id()); holder != holders.end()) {
          users.Add(InodeId(snapshot.directory()), ".snapshots/" + snapshot.name(), holder->second);
        }
        return absl::OkStatus();
      }));
  return NameFiles(*view, holders, users);
}

}  // namespace millrace::metad
