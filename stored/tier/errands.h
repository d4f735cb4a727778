// Works through the uploads and the deletions of objects that metad has given this target.
//
// It remembers nothing across a restart: metad lists an errand until it has heard the result.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "blob/targets.h"
#include "proto/tiers.pb.h"
#include "stored/tier/buckets.h"

namespace millrace::stored {

// Thread-safe.
class Errands {
 public:
  // `may_delete` is asked before each deletion. `on_result` must not call back.
  Errands(Buckets& buckets, blob::Targets& targets, std::function<absl::Status()> may_delete,
          std::function<void()> on_result)
      : buckets_(buckets),
        targets_(targets),
        may_delete_(std::move(may_delete)),
        on_result_(std::move(on_result)) {}
  ~Errands();

  // Errands that are no longer listed stop at their next step, and their results are forgotten.
  void Follow(const proto::TierOrders& orders);

  void AddResults(proto::TierReport& report) const;

 private:
  using Errand = std::variant<proto::UploadOrder, proto::ObjectDeletion>;
  using Key = std::pair<uint64_t, std::optional<uint64_t>>;  // The object. When a deletion is due.
  using Result = proto::TierReport::Result;

  void Work();
  absl::Status CarryOut(const Errand& errand, const std::function<bool()>& is_over, Result& result);

  Buckets& buckets_;
  blob::Targets& targets_;
  const std::function<absl::Status()> may_delete_;
  const std::function<void()> on_result_;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<std::pair<Key, Errand>> waiting_;
  std::map<Key, std::optional<Result>> begun_;  // And still listed.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace millrace::stored
