#include "sync/run.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/patience.h"
#include "common/text.h"

namespace millrace::sync {
namespace {

bool IsFatal(const absl::Status& status) {
  const int code = ErrnoOf(status);
  return code == ENOSPC || code == EDQUOT || code == EROFS || code == EHOSTUNREACH ||
         Patience::RanOut(status);
}

size_t BatchFiles(const Tree::Traits& source, const Tree::Traits& destination) {
  constexpr size_t kFewestInPack = 128;
  return std::max(std::min(source.batch_files, destination.batch_files),
                  destination.packs ? kFewestInPack : 1);
}

}  // namespace

Run::Run(Tree& source, Tree& destination, const Options& options, Counts& counts)
    : source(source),
      destination(destination),
      source_traits(source.traits()),
      destination_traits(destination.traits()),
      batch_files(BatchFiles(source_traits, destination_traits)),
      options(options),
      counts(counts) {}

bool Run::Check(Folder& folder, std::string_view name, const absl::Status& status) {
  if (status.ok()) return true;
  folder.failed = true;
  if (!Stopped().ok()) return false;
  std::string path = absl::StrCat(folder.path, name);
  if (path.empty()) path = ".";
  if (IsFatal(status)) {
    const std::scoped_lock lock(mutex_);
    why_stopped_.Update(WithContext(status, "stopped at " + Quote(path)));
    stopping_ = true;
  } else {
    ++counts.failed;
    options.on_failure(path, status);
  }
  return false;
}

absl::Status Run::Stopped() {
  if (options.interrupted()) return Error(EINTR, "interrupted");
  if (!stopping_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return why_stopped_;
}

// A bind mount gives one directory two addresses.
absl::Status Run::CheckIsNotSource(std::string_view path, const Directory& to) const {
  const bool is_source =
      absl::StrCat(destination_root.address, path) == source_root.address ||
      (source_traits.local && destination_traits.local && to.self.identity == source_root.identity);
  return is_source ? Error(EINVAL, "in the destination, this is the source itself")
                   : absl::OkStatus();
}

absl::Status Run::CheckIsNotDestination(const Directory& from) const {
  const bool is_destination = source_traits.local && destination_traits.local &&
                              from.self.identity == destination_root.identity;
  return is_destination ? Error(EINVAL, "in the source, this is the destination itself")
                        : absl::OkStatus();
}

bool Run::BeginChange(Folder& folder, std::string_view verb, std::string_view name) {
  if (options.dry_run) {
    options.on_plan(verb, absl::StrCat(folder.path, name));
    return false;
  }
  std::call_once(folder.opened_up, [&] {
    folder.changed = true;
    if ((folder.to->self.mode & S_IRWXU) == S_IRWXU) return;
    if (!destination_traits.posix || writer.uid() == 0) return;
    Entry writable = folder.to->self;
    writable.mode |= S_IRWXU;
    // If it is somebody else's, the change itself may still be allowed.
    destination.UpdateDirectory(*folder.to, writable, std::nullopt).IgnoreError();
  });
  return true;
}

void Run::Adapt(Entry& entry, const Entry* old) const {
  if (destination_traits.posix) {
    LimitToRightsOf(writer, entry);
    if (!source_traits.posix && old != nullptr) entry.xattrs = old->xattrs;
  } else {
    entry.xattrs.clear();
    entry.links = 1;
  }
}

void Run::NoteInPlace(Folder& folder, const Entry& entry) const {
  if (destination_traits.posix) return;
  ++folder.files;
  folder.fingerprint += Fingerprint(entry);
}

}  // namespace millrace::sync
