#include "sync/comparison.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/limits.h"
#include "sync/removal.h"

namespace millrace::sync {
namespace {

// An object up to this size is described by the request that reads it.
constexpr uint64_t kReadAtOnce = 4 * kMiB;

class Comparison {
 public:
  Comparison(Run& run, Copier& copier, const FolderPtr& folder)
      : run_(run), copier_(copier), folder_(folder) {}

  void Compare(std::vector<Pair>& pairs) {
    std::vector<Pair*> further_names;
    for (Pair& pair : pairs) {
      if (!Check(pair, run_.Stopped()) || !Check(pair, Describe(pair))) continue;
      if (pair.in_the_way && !Remove(run_, *folder_, *pair.in_the_way)) continue;
      const bool has_other_names = pair.entry.links > 1;
      if (has_other_names && !run_.hard_links.Claim(pair.entry)) {
        further_names.push_back(&pair);
      } else {
        CompareFile(pair, /*is_first_name=*/has_other_names);
      }
    }
    // Others may be waiting for a first name, so it must not be left in a batch that is not full.
    const bool has_claims = std::ranges::any_of(jobs_, &Copier::Job::is_first_name);
    copier_.Add(folder_, std::exchange(jobs_, {}));
    if (has_claims) copier_.Flush();

    for (Pair* pair : further_names) CompareFurtherName(*pair);
    copier_.Add(folder_, std::exchange(jobs_, {}));
  }

 private:
  bool Check(const Pair& pair, const absl::Status& status) {
    return run_.Check(*folder_, pair.entry.name, status);
  }

  absl::Status Describe(Pair& pair) {
    Entry& entry = pair.entry;
    // If the sizes differ, nothing else about an object is worth a request.
    const auto sizes_differ = [&] { return pair.old && pair.old->size != entry.size; };
    if (pair.old)
      RETURN_IF_ERROR(run_.destination_traits.posix ? pair.old->problem : absl::OkStatus());
    if (run_.source_traits.posix && !entry.described) {
      RETURN_IF_ERROR(run_.source.Describe(*folder_->from, entry));
    }
    if (!run_.destination_traits.posix && sizes_differ()) pair.old.reset();
    if (pair.old && !pair.old->described) {
      const absl::Status described = run_.destination.Describe(*folder_->to, *pair.old);
      if (ErrnoOf(described) != ENOENT) RETURN_IF_ERROR(described);
      if (!described.ok()) pair.old.reset();
    }
    if (!entry.described) {
      // Only a copy of a bare object has its time of upload as mtime.
      const bool is_copy = pair.old && SameContents(entry, *pair.old);
      const bool will_be_read =
          (!pair.old || sizes_differ()) && entry.size != 0 && entry.size <= kReadAtOnce;
      if (!is_copy && !will_be_read) RETURN_IF_ERROR(run_.source.Describe(*folder_->from, entry));
    }
    if (entry.is_directory()) return ChangedWhileRead();
    run_.Adapt(entry, pair.old ? &*pair.old : nullptr);
    return absl::OkStatus();
  }

  void CompareFile(Pair& pair, bool is_first_name) {
    const Identity source = pair.entry.identity;
    const auto settle = [&](Identity made) {
      if (!is_first_name) return;
      run_.hard_links.Settle(source, FirstName{folder_->path + pair.entry.name, made});
    };
    if (pair.old && SameContents(pair.entry, *pair.old) && KeepOld(pair)) {
      settle(pair.old->identity);
    } else if (run_.BeginChange(*folder_, "copy", pair.entry.name)) {
      if (pair.old) ++run_.replaced_files;
      jobs_.push_back({.entry = std::move(pair.entry), .is_first_name = is_first_name});
    } else {
      ++run_.counts.copied;
      run_.counts.copied_bytes += pair.entry.size;
      settle({});
    }
  }

  // False if it takes a new copy to get the attributes right.
  bool KeepOld(const Pair& pair) {
    if (SameAttributes(pair.entry, *pair.old)) {
      NoteKept(pair, run_.counts.unchanged);
      return true;
    }
    // The change would show under names that are not this file's in the source.
    if (pair.old->links > pair.entry.links) return false;
    if (run_.BeginChange(*folder_, "update", pair.entry.name)) {
      const absl::Status updated = run_.destination.Update(*folder_->to, pair.entry, *pair.old);
      if (ErrnoOf(updated) == EXDEV) return false;
      if (!Check(pair, updated)) return true;
    }
    NoteKept(pair, run_.counts.updated);
    return true;
  }

  void CompareFurtherName(Pair& pair) {
    std::optional<FirstName> first = run_.hard_links.Await(pair.entry.identity);
    if (!first) {
      CompareFile(pair, /*is_first_name=*/false);
    } else if (pair.old && pair.old->identity == first->identity) {
      NoteKept(pair, run_.counts.unchanged);
    } else if (run_.BeginChange(*folder_, "link", pair.entry.name)) {
      jobs_.push_back({.entry = std::move(pair.entry), .link_to = std::move(first)});
    } else {
      ++run_.counts.copied;
    }
  }

  void NoteKept(const Pair& pair, std::atomic<uint64_t>& count) {
    ++count;
    run_.counts.skipped_bytes += pair.entry.size;
    run_.NoteInPlace(*folder_, pair.entry);
  }

  Run& run_;
  Copier& copier_;
  const FolderPtr& folder_;
  std::vector<Copier::Job> jobs_;
};

std::optional<Summary> Summarise(Run& run, Tree& tree, const Directory& directory) {
  if (!tree.traits().posix) return directory.summary;
  Summary summary;
  const absl::Status listed = tree.List(directory, [&](std::vector<Entry> page) {
    for (Entry& entry : page) {
      if (entry.is_directory()) continue;
      RETURN_IF_ERROR(entry.problem);
      if (!entry.described) RETURN_IF_ERROR(tree.Describe(directory, entry));
      ++summary.files;
      summary.fingerprint += Fingerprint(entry);
    }
    return run.Stopped();
  });
  return listed.ok() ? std::optional(summary) : std::nullopt;
}

}  // namespace

void CompareFiles(Run& run, Copier& copier, const FolderPtr& folder, std::vector<Pair> pairs) {
  Comparison(run, copier, folder).Compare(pairs);
}

bool SummariesAgree(Run& run, const Folder& folder) {
  if (folder.is_new || (!folder.from->summary && !folder.to->summary)) return false;
  return Summarise(run, run.source, *folder.from) == Summarise(run, run.destination, *folder.to);
}

}  // namespace millrace::sync
