// The life of a metad that shares a journal: it follows, leads when it is elected, and follows
// again.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "metad/failover/follower.h"
#include "metad/net/seat.h"

namespace millrace::metad {

// Thread-safe.
class Contender final : public Seat {
 public:
  struct Options {
    std::string name;
    ClusterConfig cluster;
    std::filesystem::path dir;

    // Called in turn, on the contender's thread. `end` follows even if `begin` has failed, and
    // nothing may use the database after it. `history` changes if batches may have been lost.
    std::function<absl::Status(Database&, uint64_t history)> begin;
    std::function<void()> end;
  };

  // `etcd` and `replica` must outlive this.
  Contender(Options options, Etcd& etcd, Replica& replica);

  void Start();
  void Stop();  // Hands over, if it leads.

  void Describe(proto::MetadState& state) const override;
  absl::Status Reseed(uint64_t generation) override;

  // How far a standby's store is behind the journal's head as last seen.
  uint64_t LagInBatches() const;

 private:
  absl::Duration Step(const std::stop_token& stop);
  absl::Status CopyFromLeader(const std::stop_token& stop);
  void Lead(const Mandate& mandate, const std::stop_token& stop);
  absl::Status Publish(bool is_far_behind);
  void NoteTrouble(const absl::Status& trouble);

  const Options options_;
  const Clock& clock_ = Clock::Real();
  Replica& replica_;
  SharedLog log_;

  std::timed_mutex stepping_;  // Held throughout a term. Guards the next four.
  Follower follower_;
  absl::Time next_publication_ = absl::InfinitePast();
  std::string published_;
  absl::Time may_lead_from_ = absl::InfinitePast();

  mutable std::mutex mutex_;
  absl::Status trouble_ = Error(EINPROGRESS, "it has just started");  // Guarded by mutex_.
  uint64_t generation_ = 0;                                           // Guarded by mutex_. etcd's.
  uint64_t head_position_ = 0;                                        // Guarded by mutex_.

  std::jthread thread_;
};

}  // namespace millrace::metad
