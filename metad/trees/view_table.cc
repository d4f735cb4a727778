#include "metad/trees/view_table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace millrace::metad {

absl::Status ViewTable::CheckRoom(ClientId client) const {
  const std::lock_guard lock(mutex_);
  const auto open =
      std::distance(views_.lower_bound({client, 0}), views_.upper_bound({client, UINT64_MAX}));
  if (std::cmp_less(open, kMaxPerClient)) return absl::OkStatus();
  return Error(EMFILE, absl::StrCat("a client may have ", kMaxPerClient, " views open at most"));
}

void ViewTable::Add(ClientId client, std::shared_ptr<TreeView> view) {
  const std::lock_guard lock(mutex_);
  const uint64_t id = view->options().id;
  views_[{client, id}] = std::move(view);
}

absl::StatusOr<std::shared_ptr<TreeView>> ViewTable::Find(ClientId client,
                                                          const proto::Credentials& who,
                                                          uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = views_.find({client, id});
  if (found == views_.end()) {
    return Error(ESTALE, "the view of the tree has ended, as it does when metad restarts");
  }
  if (who.uid() != 0 && who.uid() != found->second->options().who.uid()) {
    return Error(EACCES, "another user opened the view");
  }
  return found->second;
}

bool ViewTable::IsMakingSnapshot(ClientId client) const {
  const std::lock_guard lock(mutex_);
  return std::any_of(
      views_.lower_bound({client, 0}), views_.upper_bound({client, UINT64_MAX}),
      [](const auto& open) { return open.second->options().snapshot_name.has_value(); });
}

void ViewTable::Close(ClientId client, uint64_t id) {
  const std::lock_guard lock(mutex_);
  views_.erase({client, id});
}

void ViewTable::CloseAll(ClientId client) {
  const std::lock_guard lock(mutex_);
  views_.erase(views_.lower_bound({client, 0}), views_.upper_bound({client, UINT64_MAX}));
}

}  // namespace millrace::metad
