// The views that clients have open.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "metad/trees/tree_view.h"

namespace millrace::metad {

// Thread-safe.
class ViewTable {
 public:
  static constexpr size_t kMaxPerClient = 64;

  absl::Status CheckRoom(ClientId client) const;
  void Add(ClientId client, std::shared_ptr<TreeView> view);

  // ESTALE unless it is open, and the client's. EACCES if another user opened it.
  absl::StatusOr<std::shared_ptr<TreeView>> Find(ClientId client, const proto::Credentials& who,
                                                 uint64_t id) const;

  bool IsMakingSnapshot(ClientId client) const;

  void Close(ClientId client, uint64_t id);
  void CloseAll(ClientId client);

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<ClientId, uint64_t>, std::shared_ptr<TreeView>> views_;  // Guarded by mutex_.
};

}  // namespace millrace::metad
