// The orders to delete chunks that each target has yet to carry out.
//
// A target's queue lies in the store, in the order of serial numbers. Memory has its length, a
// window of the orders at its head, and the place where the window ends, so that no scan ever
// passes over finished orders and a target that is down for a month costs no memory.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "metad/store/transaction.h"
#include "proto/cluster.pb.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

using DeleteOrders = google::protobuf::RepeatedPtrField<proto::DeleteOrder>;

// Thread-safe: its state is guarded by the blob lock.
class DeleteQueue {
 public:
  explicit DeleteQueue(Store& store) : store_(store), next_serial_(store.epoch_start()) {}

  absl::Status Load();

  // Orders every target of the blob to delete its chunks from `first_chunk` on.
  void Push(Transaction& transaction, const proto::BlobRecord& blob, uint32_t first_chunk);
  // Orders them to delete what they hold up to `generation`, but for their share of `kept`.
  void PushAllBut(Transaction& transaction, const proto::BlobRecord& blob, uint32_t generation,
                  const proto::BlobRecord& kept);

  // Drops the orders that are `done`, and gives the next. They may not be durable yet.
  absl::StatusOr<DeleteOrders> Exchange(TargetId target, const DeleteOrders& done);

  bool HasOrdersFor(Transaction& transaction, TargetId target) const;

 private:
  struct Order {
    uint64_t serial = 0;
    proto::DeleteOrder order;
  };
  struct Queue {
    std::vector<Order> window;
    uint64_t unread = 0;  // How many more there are.
    uint64_t first_unread_serial = 0;
  };

  void Add(Transaction& transaction, TargetId target, const proto::OrderRecord& order);
  absl::Status Refill(TargetId target, Queue& queue) const;
  absl::Status Drop(TargetId target, const DeleteOrders& done);

  Store& store_;
  uint64_t next_serial_;
  absl::flat_hash_map<TargetId, Queue> queues_;
};

}  // namespace millrace::metad
