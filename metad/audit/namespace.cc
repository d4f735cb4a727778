#include "metad/audit/namespace.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "metad/files/directory.h"
#include "metad/files/extent_map.h"
#include "metad/trees/ancestry.h"

namespace millrace::metad {
namespace {

class NamespaceAuditor {
 public:
  NamespaceAuditor(const View& view, std::vector<std::string>& faults)
      : view_(view), faults_(faults) {}

  absl::Status Run();

 private:
  // What an inode's record claims. Each other record takes its part off, so all should end at 0.
  struct Claims {
    uint64_t parent = 0;
    uint64_t size = 0;
    uint64_t extents = 0;
    uint64_t mapped_bytes = 0;
    uint64_t mapped_end = 0;
    uint32_t type = 0;
    uint32_t names = 0;
    uint32_t xattrs = 0;
    bool may_be_nameless = false;
    bool must_be_nameless = false;
  };

  struct Directory {
    std::string name;
    uint64_t listed_in = 0;
    uint64_t replaces = 0;
    uint64_t entries = 0;
    uint64_t subdirectories = 0;
    uint64_t lister = 0;
  };

  void Expect(bool holds, uint64_t inode, std::string_view otherwise) {
    if (!holds) faults_.push_back(absl::StrCat("inode ", inode, " ", otherwise));
  }
  Claims* Find(uint64_t inode, std::string_view user);
  absl::Status ReadInode(uint64_t id, const proto::InodeRecord& record);
  void ReadEntry(uint64_t entries_id, const proto::EntryBucket::Entry& entry);
  void ReadExtent(uint64_t inode, uint64_t offset, const proto::ExtentRecord& extent);
  void CheckWhatIsLeft();

  const View& view_;
  std::vector<std::string>& faults_;
  absl::flat_hash_map<uint64_t, Claims> inodes_;
  absl::flat_hash_map<uint64_t, Directory> directories_;
  absl::flat_hash_map<uint64_t, uint64_t> by_entries_id_;
};

NamespaceAuditor::Claims* NamespaceAuditor::Find(uint64_t inode, std::string_view user) {
  const auto found = inodes_.find(inode);
  Expect(found != inodes_.end(), inode, absl::StrCat("has no record, but ", user));
  return found == inodes_.end() ? nullptr : &found->second;
}

absl::Status NamespaceAuditor::ReadInode(uint64_t id, const proto::InodeRecord& record) {
  const proto::Attr& attr = record.attr();
  const bool is_directory = S_ISDIR(attr.mode());
  const bool is_being_emptied = is_directory && IsRemoved(record) && attr.size() > 0;
  Expect(attr.inode() == id, id, "has another's record");
  Claims& claims = inodes_[id] = {.parent = attr.parent(),
                                  .size = attr.size(),
                                  .extents = attr.extent_count(),
                                  .mapped_bytes = attr.mapped_bytes(),
                                  .type = attr.mode() & S_IFMT,
                                  .names = attr.nlink() - (record.manifest_in() != 0 ? 1 : 0),
                                  .xattrs = attr.xattr_count(),
                                  .may_be_nameless = attr.nlink() == 0,
                                  .must_be_nameless = attr.nlink() == 0 && !is_being_emptied};
  if (is_directory) {
    claims.names = attr.nlink() > 0 && id != kRootInode.value() ? 1 : 0;
    directories_[id] = {
        .name = record.name(),
        .listed_in = ListedIn(record).value(),
        .replaces = record.replaces(),
        .entries = attr.size(),
        .subdirectories = attr.nlink() > 0 ? attr.nlink() - 2 : record.subdirectories()};
    Expect(by_entries_id_.emplace(EntriesId(record).value(), id).second, id,
           "shares its entries with another directory");
  }

  const auto& offsets = record.extent_offsets();
  bool lists_extents =
      std::cmp_equal(offsets.size(), attr.extent_count() > kFewExtents ? 0 : attr.extent_count()) &&
      std::ranges::adjacent_find(offsets, std::greater_equal()) == offsets.end();
  if (record.has_sole_extent()) {
    lists_extents &= offsets.size() == 1;
    if (lists_extents) ReadExtent(id, offsets[0], record.sole_extent());
  } else {
    for (const uint64_t offset : offsets) {
      ASSIGN_OR_RETURN(const bool found, view_.Has(Key(Table::kExtents, id, offset)));
      lists_extents &= found;
    }
  }
  Expect(lists_extents, id, "is wrong about where its extents begin");
  return absl::OkStatus();
}

void NamespaceAuditor::ReadEntry(uint64_t entries_id, const proto::EntryBucket::Entry& entry) {
  const uint64_t id = entry.inode();
  Claims* const child = Find(id, "a name leads to it");
  const auto lister = by_entries_id_.find(entries_id);
  Expect(lister != by_entries_id_.end(), id, "has a name in a directory that does not exist");
  if (child == nullptr || lister == by_entries_id_.end()) return;
  Directory& directory = directories_.at(lister->second);
  --child->names;
  --directory.entries;
  Expect(entry.type() == child->type, id, "is of another type than its name says");
  Expect(child->parent == lister->second ||
             (child->parent == 0 ? !S_ISDIR(child->type) : child->parent == directory.replaces),
         id, "has the wrong parent");
  if (!S_ISDIR(child->type)) return;
  --directory.subdirectories;
  Directory& below = directories_.at(id);
  below.lister = lister->second;
  Expect(below.name == entry.name() && below.listed_in == entries_id, id,
         "is wrong about its own name");
}

void NamespaceAuditor::ReadExtent(uint64_t inode, uint64_t offset,
                                  const proto::ExtentRecord& extent) {
  Claims* const file = Find(inode, "it has an extent");
  if (file == nullptr) return;
  Expect(offset >= file->mapped_end && offset + extent.length() <= file->size, inode,
         "has an extent that overlaps another, or its end");
  file->mapped_end = offset + extent.length();
  file->mapped_bytes -= extent.length();
  --file->extents;
}

void NamespaceAuditor::CheckWhatIsLeft() {
  for (const auto& [id, left] : inodes_) {
    Expect(left.names == 0, id, "miscounts its names");
    Expect(left.extents == 0 && left.mapped_bytes == 0, id, "miscounts its extents");
    Expect(left.xattrs == 0, id, "miscounts its extended attributes");
    Expect(!left.must_be_nameless, id, "has no name, and will never be freed");
  }
  // Each walk upwards marks its way, and ends at a mark. Its own means a loop.
  absl::flat_hash_map<uint64_t, uint64_t> marks;
  for (const auto& [id, left] : directories_) {
    Expect(left.entries == 0 && left.subdirectories == 0, id, "miscounts its entries");
    uint64_t at = id;
    while (at != 0 && marks.emplace(at, id).second) at = directories_.at(at).lister;
    Expect(at == 0 || marks.at(at) != id, at, "lies inside itself");
  }
}

absl::Status NamespaceAuditor::Run() {
  RETURN_IF_ERROR(view_.ForEach<proto::InodeRecord>(Table::kInodes,
                                                    [&](std::string_view key, const auto& record) {
                                                      return ReadInode(KeyNumber(key, 0), record);
                                                    }));
  RETURN_IF_ERROR(view_.ForEach<proto::EntryBucket>(Table::kEntries,
                                                    [&](std::string_view key, const auto& bucket) {
                                                      for (const auto& entry : bucket.entries())
                                                        ReadEntry(KeyNumber(key, 0), entry);
                                                      return absl::OkStatus();
                                                    }));
  RETURN_IF_ERROR(view_.ForEach<proto::ExtentRecord>(
      Table::kExtents, [&](std::string_view key, const auto& extent) {
        ReadExtent(KeyNumber(key, 0), KeyNumber(key, 1), extent);
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(view_.Scan(Key(Table::kXattrs), KeyAfter(Key(Table::kXattrs)),
                             [&](std::string_view key, std::string_view) {
                               if (Claims* const inode =
                                       Find(KeyNumber(key, 0), "it has an extended attribute"))
                                 --inode->xattrs;
                               return true;
                             }));
  RETURN_IF_ERROR(
      view_.ForEach<proto::Counter>(Table::kNameless, [&](std::string_view key, const auto&) {
        if (Claims* const inode = Find(KeyNumber(key, 0), "it waits to be freed")) {
          Expect(inode->may_be_nameless, KeyNumber(key, 0), "has a name, but waits to be freed");
          inode->must_be_nameless = false;
        }
        return absl::OkStatus();
      }));
  uint64_t counted = 0;
  RETURN_IF_ERROR(
      view_.ForEach<proto::Counter>(Table::kInodeCounts, [&](std::string_view, const auto& shard) {
        counted += shard.value();
        return absl::OkStatus();
      }));
  if (counted != inodes_.size()) faults_.emplace_back("the inodes are miscounted");
  CheckWhatIsLeft();
  return absl::OkStatus();
}

}  // namespace

absl::Status AuditNamespace(const View& view, std::vector<std::string>& faults) {
  return NamespaceAuditor(view, faults).Run();
}

}  // namespace millrace::metad
