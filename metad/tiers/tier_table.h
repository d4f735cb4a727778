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
  struct Failures {
    int count = 0;  // In a row.
    absl::Duration last_at;
    std::string because;
  };
  struct Entry {
    proto::TierRecord record;
    uint64_t wishes = 0;
    uint64_t dead_objects = 0;
    // Apart, since a bucket that is full or read-only goes on serving reads.
    Failures uploads;
    Failures others;
    // The last object that a record points at and S3 lacks. No success elsewhere makes up for it.
    Failures missing;
  };

  TierTable(Store& store, const AwakeClock& clock)
      : store_(store), clock_(clock), version_(store.epoch_start()) {}

  absl::Status Load();

  // An endpoint that has listed fewer objects than the tier holds does not take the old one's
  // place.
  absl::Status Add(proto::Tier tier, uint64_t objects_listed);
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

  // An upload or another request to the tier has failed, or has succeeded if `failure` is empty.
  void NoteUpload(uint64_t id, std::string_view failure);
  void NoteContact(uint64_t id, std::string_view failure);
  void NoteMissing(uint64_t id, std::string_view failure);
  // After an upload has failed, a tier gets no more for a while.
  bool IsResting(const Entry& tier) const;
  // Why requests keep failing, or nothing.
  std::string TroubleOf(const Failures& failures) const;

 private:
  void Note(Failures& failures, std::string_view failure) const;

  Store& store_;
  const AwakeClock& clock_;
  std::map<uint64_t, Entry> tiers_;
  uint64_t version_;
};

}  // namespace millrace::metad
