#include "sync/survey.h"

#include "common/error.h"

namespace millrace::sync {
namespace {

void Add(Tree& tree, const absl::StatusOr<DirectoryPtr>& opened, const std::atomic<bool>& stop,
         Totals& totals) {
  if (!opened.ok()) return;
  const Directory& directory = **opened;
  const auto add_page = [&](std::vector<Entry> page) {
    for (Entry& entry : page) {
      if (stop) return Error(EINTR);
      if (!entry.problem.ok() || !CheckName(entry.name).ok()) continue;
      if (entry.is_directory()) {
        Add(tree, tree.Open(directory, entry), stop, totals);
        continue;
      }
      if (!entry.described && tree.traits().posix) tree.Describe(directory, entry).IgnoreError();
      ++totals.files;
      totals.bytes += entry.size;
    }
    return absl::OkStatus();
  };
  tree.List(directory, add_page).IgnoreError();
}

}  // namespace

Totals Survey(Tree& source, const std::atomic<bool>& stop) {
  Totals totals;
  Add(source, source.OpenRoot(), stop, totals);
  return totals;
}

}  // namespace millrace::sync
