// Comparing two snapshots.
//
// Where extents lie says little, since compaction and repacking move bytes that stay the same. Two
// files are the same if they are one version of one inode, or have the same extents, as clones do.
// Only if neither holds, though their sizes and times agree, are they read.

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/trees/operations.h"
#include "common/error.h"

namespace millrace::client {
namespace {

using Entry = Manifest::Entry;
using Kind = Difference::Kind;

bool SameAttributes(const Entry& a, const Entry& b) {
  const proto::Attr& x = a.attr;
  const proto::Attr& y = b.attr;
  return x.mode() == y.mode() && x.uid() == y.uid() && x.gid() == y.gid() && x.rdev() == y.rdev() &&
         x.access_acl() == y.access_acl() && x.default_acl() == y.default_acl() &&
         x.link_target() == y.link_target() && a.xattrs == b.xattrs &&
         (S_ISDIR(x.mode()) || (x.size() == y.size() && x.mtime() == y.mtime()));
}

bool SameExtent(const Extent& a, const Extent& b) {
  const auto place = [](const Extent& extent) {
    return std::tuple(extent.offset, extent.length, extent.blob ? extent.blob->id : BlobId(),
                      extent.blob_offset, std::string_view(extent.data));
  };
  return place(a) == place(b);
}

// Where the next data at or after `offset` is, or the end of the file.
uint64_t NextData(const Node& file, uint64_t offset) {
  const std::span<const Extent> rest = file.map->Overlapping(offset, kMaxFileSize);
  return rest.empty() ? file.attr.size() : std::max(offset, rest.front().offset);
}

class Differ {
 public:
  Differ(Context& context, FrozenTree& from, FrozenTree& to,
         const std::function<bool(const Difference&)>& visit)
      : context_(context), from_(from), to_(to), visit_(visit) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const Entry old_root, from_.manifest().Get(0));
    ASSIGN_OR_RETURN(const Entry new_root, to_.manifest().Get(0));
    if (!SameAttributes(old_root, new_root)) Report(Kind::kChanged, ".", new_root);
    stack_.push_back({.from = old_root.children, .to = new_root.children});
    while (!stack_.empty() && !stopped_) RETURN_IF_ERROR(Step());
    return absl::OkStatus();
  }

 private:
  // What is left of a directory on each side.
  struct Level {
    std::string prefix;
    Manifest::Children from;
    Manifest::Children to;
  };

  static absl::StatusOr<std::optional<Entry>> First(const FrozenTree& tree,
                                                    Manifest::Children children) {
    if (children.begin == children.end) return std::nullopt;
    ASSIGN_OR_RETURN(Entry entry, tree.manifest().Get(children.begin));
    return entry;
  }

  absl::Status Step() {
    Level& level = stack_.back();
    ASSIGN_OR_RETURN(std::optional<Entry> before, First(from_, level.from));
    ASSIGN_OR_RETURN(std::optional<Entry> after, First(to_, level.to));
    if (!before && !after) {
      stack_.pop_back();
      return absl::OkStatus();
    }
    if (before && after && after->name < before->name) before.reset();
    if (before && after &&
        (before->name < after->name ||
         S_ISDIR(before->attr.mode()) != S_ISDIR(after->attr.mode()))) {
      after.reset();
    }
    if (before) ++level.from.begin;
    if (after) ++level.to.begin;

    const Entry& entry = after ? *after : *before;
    const std::string path = absl::StrCat(level.prefix, entry.name);
    if (!before || !after) {
      Report(after ? Kind::kAdded : Kind::kRemoved, path, entry);
    } else {
      ASSIGN_OR_RETURN(const bool same, Same(*before, *after));
      if (!same) Report(Kind::kChanged, path, entry);
    }
    if (S_ISDIR(entry.attr.mode())) {
      stack_.push_back({.prefix = path + "/",
                        .from = before ? before->children : Manifest::Children(),
                        .to = after ? after->children : Manifest::Children()});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Same(const Entry& a, const Entry& b) {
    if (!SameAttributes(a, b)) return false;
    if (!S_ISREG(a.attr.mode()) ||
        (a.attr.inode() == b.attr.inode() && a.attr.data_version() == b.attr.data_version())) {
      return true;
    }
    ASSIGN_OR_RETURN(const NodePtr x, from_.NodeOf(a, UINT64_MAX));
    ASSIGN_OR_RETURN(const NodePtr y, to_.NodeOf(b, UINT64_MAX));
    if (std::ranges::equal(x->map->extents, y->map->extents, SameExtent)) return true;

    FrozenReader old_reader(from_, x);
    FrozenReader new_reader(to_, y);
    std::string old_bytes;
    std::string new_bytes;
    for (uint64_t offset = 0;; offset += old_bytes.size()) {
      offset = std::min(NextData(*x, offset), NextData(*y, offset));
      if (offset >= x->attr.size()) return true;
      old_bytes.resize(std::min(kMiB, x->attr.size() - offset));
      new_bytes.resize(old_bytes.size());
      RETURN_IF_ERROR(old_reader.ReadExactly(context_, offset, old_bytes));
      RETURN_IF_ERROR(new_reader.ReadExactly(context_, offset, new_bytes));
      if (old_bytes != new_bytes) return false;
    }
  }

  void Report(Kind kind, const std::string& path, const Entry& entry) {
    stopped_ = !visit_({.kind = kind, .path = path, .is_directory = S_ISDIR(entry.attr.mode())});
    context_.patience.NoteProgress();
  }

  Context& context_;
  FrozenTree& from_;
  FrozenTree& to_;
  const std::function<bool(const Difference&)>& visit_;
  std::vector<Level> stack_;
  bool stopped_ = false;
};

}  // namespace

absl::Status DiffTrees(Context& context, FrozenTree& from, FrozenTree& to,
                       const std::function<bool(const Difference&)>& visit) {
  for (const FrozenTree* tree : {&from, &to}) RETURN_IF_ERROR(tree->CheckMayListAll(context.who));
  return Differ(context, from, to, visit).Run();
}

}  // namespace millrace::client
