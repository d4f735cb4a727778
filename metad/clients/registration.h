// One registered client: which stream is its current one, and what became of its calls.
//
// Every change that a client makes is committed here, under the registration's lock, and only if
// its stream is still the current one. So when a new stream has been attached, each call from the
// earlier ones has either left its outcome or will never take effect, and a retry need only look.
//
// Outcomes are stored in numbered slots that are used again and again, so dropping one costs no
// write and leaves no deleted key behind.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "metad/access/reach.h"
#include "metad/clients/outbox.h"
#include "metad/store/transaction.h"

namespace millrace::metad {

// Thread-safe.
class Registration {
 public:
  static constexpr uint32_t kMaxOutcomes = 1 << 18;

  Registration(ClientId id, absl::Duration heard_at) : id_(id), heard_at_(heard_at) {}

  ClientId id() const { return id_; }

  // The same for all of its streams, since they all bear one token.
  std::shared_ptr<Reach> ReachOf(const Store& store, const Bearer& bearer);

  // Call it for each stored slot, in order, before anything else.
  absl::Status LoadOutcome(std::string_view key, const proto::Response& outcome);

  // Breaks the stream before. False if the registration has ended.
  bool Attach(std::shared_ptr<Outbox> stream, absl::Duration now);

  // Notes that the client has spoken, and runs `act` while `stream` stays the current one. False,
  // and nothing is done, if it is not.
  bool Hear(const Outbox& stream, absl::Duration now, uint64_t lowest_unanswered,
            absl::FunctionRef<void()> act);

  // The response to this request, if it has taken effect. An error if it must not be started.
  absl::StatusOr<std::optional<proto::Response>> FindOutcome(const View& view,
                                                             uint64_t sequence) const;

  // Commits the transaction with `response` as its outcome.
  absl::Status Commit(Transaction& transaction, const Outbox& stream,
                      const proto::Response& response);

  // Ends it if it has been silent since `since`, and returns whether it has ended.
  bool EndIfSilent(absl::Duration since);

  // Once it has ended, no call commits and no renewal is heard. This also adds the deletion of the
  // outcomes to the transaction, and returns the stream, if there was one.
  std::shared_ptr<Outbox> End(Transaction& transaction);

 private:
  absl::Status CheckWanted(uint64_t sequence) const;  // Needs mutex_.

  const ClientId id_;
  mutable std::mutex mutex_;
  bool ended_ = false;                            // Guarded by mutex_.
  std::shared_ptr<Outbox> stream_;                // Guarded by mutex_.
  std::shared_ptr<Reach> reach_;                  // Guarded by mutex_.
  absl::Duration heard_at_;                       // Guarded by mutex_. By the AwakeClock.
  uint64_t lowest_unanswered_ = 0;                // Guarded by mutex_.
  absl::btree_map<uint64_t, uint32_t> outcomes_;  // Guarded by mutex_. From sequence to slot.
  std::vector<uint32_t> free_slots_;              // Guarded by mutex_.
  uint32_t slots_ = 0;                            // Guarded by mutex_.
};

// The EIDRM that a client gets once its registration has ended.
absl::Status RegistrationEnded();

}  // namespace millrace::metad
