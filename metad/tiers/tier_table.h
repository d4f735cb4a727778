// The tiers that metad knows: where they are, what they hold, and how they are doing.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "metad/awake_clock.h"
#include "metad/store/transaction.h"
#include "proto/tiers.pb.h"

namespace millrace::metad {

// Not thread-safe.
class TierTable {
 public:
  struct Entry {
    proto::TierRecord record;
    uint64_t wishes = 0;
    uint64_t dead_objects = 0;
    int failures = 0;  // In a row.
    absl::Duration failed_at;
    std::string failure;
  };

  TierTable(Store& store, const AwakeClock& clock)
      : store_(store), clock_(clock), version_(store.epoch_start()) {}

  absl::Status Load();

  absl::Status Add(proto::Tier tier);
  absl::Status Remove(uint64_t id);

  const std::map<uint64_t, Entry>& all() const { return tiers_; }
  Entry* Find(uint64_t id);  // Null if there is none.
  absl::Status CheckKnown(uint64_t id) const;

  // Of what targets are told. With a new one they also forget which blobs have left their objects.
  uint64_t version() const { return version_; }
  void RaiseVersion() { ++version_; }

  // A transaction may call it once for each tier.
  void ChangeUsage(Transaction& transaction, uint64_t id, const proto::TierUsage& before,
                   const proto::TierUsage& after);

  // A request to the tier has failed, or has succeeded if `failure` is empty.
  void NoteContact(uint64_t id, std::string_view failure);
  // After a failure a tier gets no uploads for a while.
  bool IsResting(const Entry& tier) const;
  // Why its requests keep failing, or nothing.
  std::string TroubleOf(const Entry& tier) const;

 private:
  Store& store_;
  const AwakeClock& clock_;
  std::map<uint64_t, Entry> tiers_;
  uint64_t version_;
};

// What a target has said of a failure, made fit for `status`.
std::string PlainFailure(std::string_view words);

}  // namespace millrace::metad
