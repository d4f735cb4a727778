// Questions about inodes and names, answered from the cache where it can, and else by metad.
#pragma once

#include <string_view>

#include "client/metadata/cache.h"
#include "client/metadata/context.h"
#include "client/metadata/inodes.h"
#include "client/metadata/session.h"
#include "common/monitoring/instruments.h"

namespace millrace::client {

// Thread-safe. What it gives does not include this client's buffered writes.
class Metadata final : public Inodes {
 public:
  Metadata(Session& session, Cache& cache) : session_(session), cache_(cache) {}

  // Null if the name is absent.
  absl::StatusOr<NodePtr> Lookup(Context& context, InodeId directory,
                                 std::string_view name) override;

  // `opening` is as in proto::GetAttr.
  absl::StatusOr<NodePtr> Get(Context& context, InodeId inode, bool opening);
  absl::StatusOr<NodePtr> Get(Context& context, InodeId inode) override {
    return Get(context, inode, /*opening=*/false);
  }

  // Always asks. The node's map covers `offset`.
  absl::StatusOr<Answer> GetExtents(Context& context, InodeId inode, uint64_t offset,
                                    bool with_live_bytes);
  absl::StatusOr<Answer> GetExtents(Context& context, InodeId inode, uint64_t offset) override {
    return GetExtents(context, inode, offset, /*with_live_bytes=*/false);
  }

  // Any other call. If it changes something, no cache holds the old state by the time it returns.
  absl::StatusOr<Answer> Ask(Context& context, proto::Request request, uint64_t registration);
  absl::StatusOr<Answer> Ask(Context& context, proto::Request request) override {
    return Ask(context, std::move(request), /*registration=*/0);
  }

  // The same, for a call that must give a node.
  absl::StatusOr<NodePtr> AskForNode(Context& context, proto::Request request) override;

  Session& session() { return session_; }

  // Of Lookup and Get.
  uint64_t cache_hits() const { return hits_.Read(); }
  uint64_t cache_misses() const { return misses_.Read(); }

 private:
  void Fill(Context& context, InodeId directory, Cache::Page page);

  Session& session_;
  Cache& cache_;
  monitoring::Counter hits_;
  monitoring::Counter misses_;
};

}  // namespace millrace::client
