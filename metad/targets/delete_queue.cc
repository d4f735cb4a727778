#include "metad/targets/delete_queue.h"

#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "metad/targets/redundancy.h"

namespace millrace::metad {
namespace {

constexpr size_t kWindow = 1024;

auto Fields(const proto::DeleteOrder& order) {
  const proto::Share& keep = order.keep();
  return std::tuple(order.blob(), order.generation(), order.first_chunk(), keep.first_chunk(),
                    keep.columns(), keep.mask());
}

}  // namespace

absl::Status DeleteQueue::Load() {
  return store_.latest().ForEach<proto::OrderRecord>(
      Table::kOrders, [&](std::string_view key, const proto::OrderRecord&) {
        Queue& queue = queues_[TargetId(KeyNumber(key, 0))];
        if (queue.unread++ == 0) queue.first_unread_serial = KeyNumber(key, 1);
        return absl::OkStatus();
      });
}

void DeleteQueue::Push(Transaction& transaction, const proto::BlobRecord& blob,
                       uint32_t first_chunk) {
  transaction.LockBlobs();
  proto::OrderRecord order;
  order.set_blob(blob.id());
  order.set_generation(blob.generation());
  order.set_first_chunk(first_chunk);
  for (const uint32_t target : TargetSet(blob.targets().begin(), blob.targets().end())) {
    Add(transaction, TargetId(target), order);
  }
}

void DeleteQueue::PushAllBut(Transaction& transaction, const proto::BlobRecord& blob,
                             uint32_t generation, const proto::BlobRecord& kept) {
  transaction.LockBlobs();
  for (const uint32_t target : TargetSet(blob.targets().begin(), blob.targets().end())) {
    proto::OrderRecord order;
    order.set_blob(blob.id());
    order.set_generation(generation);
    if (Names(kept, target)) *order.mutable_keep() = ShareOf(kept, target);
    if (order.keep().SerializeAsString() != ShareOf(blob, target).SerializeAsString())
      Add(transaction, TargetId(target), order);
  }
}

void DeleteQueue::Add(Transaction& transaction, TargetId target, const proto::OrderRecord& order) {
  const uint64_t serial = next_serial_++;
  transaction.Put(Key(Table::kOrders, target, serial), order);
  transaction.OnCommit([this, serial, target] {
    Queue& queue = queues_[target];
    if (queue.unread++ == 0) queue.first_unread_serial = serial;
  });
}

absl::Status DeleteQueue::Refill(TargetId target, Queue& queue) const {
  if (queue.unread == 0 || queue.window.size() == kWindow) return absl::OkStatus();
  return store_.latest().Scan(
      Key(Table::kOrders, target, queue.first_unread_serial), KeyAfter(Key(Table::kOrders, target)),
      [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        proto::OrderRecord record;
        if (!record.ParseFromString(value)) return Damaged(key);
        Order& next = queue.window.emplace_back();
        next.serial = KeyNumber(key, 1);
        next.order.set_blob(record.blob());
        next.order.set_generation(record.generation());
        next.order.set_first_chunk(record.first_chunk());
        if (record.has_keep()) *next.order.mutable_keep() = record.keep();
        queue.first_unread_serial = next.serial + 1;
        return --queue.unread > 0 && queue.window.size() < kWindow;
      });
}

absl::Status DeleteQueue::Drop(TargetId target, const DeleteOrders& done) {
  absl::flat_hash_set<decltype(Fields({}))> finished;
  for (const proto::DeleteOrder& order : done) finished.insert(Fields(order));
  const auto is_done = [&](const Order& queued) { return finished.contains(Fields(queued.order)); };

  Transaction transaction(store_);
  transaction.LockBlobs();
  Queue& queue = queues_[target];
  RETURN_IF_ERROR(Refill(target, queue));
  for (const Order& queued : queue.window) {
    if (is_done(queued)) transaction.Delete(Key(Table::kOrders, target, queued.serial));
  }
  transaction.OnCommit([&] { std::erase_if(queue.window, is_done); });
  return transaction.Commit();
}

absl::StatusOr<DeleteOrders> DeleteQueue::Exchange(TargetId target, const DeleteOrders& done) {
  if (!done.empty()) RETURN_IF_ERROR(Drop(target, done));
  Transaction transaction(store_);
  transaction.LockBlobs();
  Queue& queue = queues_[target];
  RETURN_IF_ERROR(Refill(target, queue));
  DeleteOrders orders;
  for (const Order& queued : queue.window) *orders.Add() = queued.order;
  return orders;
}

bool DeleteQueue::HasOrdersFor(Transaction& transaction, TargetId target) const {
  transaction.LockBlobs();
  const auto found = queues_.find(target);
  return found != queues_.end() && (found->second.unread > 0 || !found->second.window.empty());
}

}  // namespace millrace::metad
