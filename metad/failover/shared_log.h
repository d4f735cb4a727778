// One cluster's keys on etcd: the head, the entries, and what each metad has synced.
//
// Whoever wrote the head last is the leader. Entries are added and trimmed only in a transaction
// that swaps the head, so one comparison shows both that the writer still leads and that its entry
// is the next.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "metad/failover/etcd.h"
#include "proto/journal.pb.h"

namespace millrace::metad {

inline constexpr uint32_t kJournalFormat = 1;

// Thread-safe.
class SharedLog {
 public:
  // What is done together with a swap.
  struct Change {
    const proto::JournalEntry* append = nullptr;  // As the new head's `last_entry`.
    bool trim = false;                            // Up to the new head's `trimmed`.
    bool clear = false;                           // All entries and members.
  };

  enum class Swapped : uint8_t {
    kNow,
    kEarlier,  // By a try that seemed to fail.
    kLost,     // To another writer.
  };

  // `etcd` must outlive this.
  SharedLog(Etcd& etcd, std::string_view cluster);

  // Heads are compared as they are stored, and an empty one stands for none.
  absl::StatusOr<std::string> ReadHead();
  // After a failure, the same call again tells what became of it.
  absl::StatusOr<Swapped> Swap(const std::string& expected, const proto::JournalHead& head,
                               const Change& change);

  // Those in (after, last]. None if the first of them has been trimmed.
  absl::StatusOr<std::vector<proto::JournalEntry>> ReadEntries(uint64_t after, uint64_t last);

  absl::Status WriteMember(std::string_view name, const proto::JournalMember& member);
  absl::StatusOr<std::vector<proto::JournalMember>> ReadMembers();

  // Has etcd forget the values that were replaced or deleted before the previous call. One
  // thread's.
  absl::Status Compact();

 private:
  std::string EntryKey(uint64_t number) const;
  absl::StatusOr<etcdserverpb::ResponseOp::Found> Get(std::string key, std::string end);

  Etcd& etcd_;
  const std::string prefix_;
  int64_t revision_to_compact_ = 0;
};

}  // namespace millrace::metad
