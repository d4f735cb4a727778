// The tokens that the administrator has made. One is in force only while it has a record here, so
// those made after a backup do not outlive a restore.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "common/clock.h"
#include "common/trust/token.h"
#include "metad/store/store.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Thread-safe.
class TokenTable {
 public:
  static constexpr size_t kMaxTokens = 16384;  // The revoked ones count until they expire.

  // The bytes of large messages that all connections of one token and user have under way.
  using Intake = std::atomic<uint64_t>;

  // Without a key, everybody is the administrator.
  TokenTable(Store& store, const Clock& clock, std::optional<ClusterKey> key)
      : store_(store), clock_(clock), key_(std::move(key)), version_(store.epoch_start()) {}

  absl::Status Load();

  // EACCES unless the token is genuine and in force.
  absl::StatusOr<Bearer> Admit(std::string_view token) const;
  absl::Status CheckInForce(const Bearer& bearer) const;
  // Equal for equal tokens, and of no use to whoever learns it.
  std::string DigestOf(std::string_view token) const;
  std::shared_ptr<Intake> IntakeOf(const Bearer& bearer) const;
  std::string NameOf(uint64_t serial) const;

  // These three are harmless to repeat.
  absl::Status Add(proto::TokenRecord record);
  absl::Status Revoke(std::string_view name);
  std::vector<proto::TokenRecord> List() const;  // Oldest first.

  void TellRevocations(uint64_t known_version, proto::HeartbeatReply& reply) const;

 private:
  // The first is the token's own. The users that it is narrowed to share the others.
  using Intakes = std::array<Intake, 32>;

  struct Entry {
    proto::TokenRecord record;
    std::shared_ptr<Intakes> intakes = std::make_shared<Intakes>();
  };

  bool IsInForce(const proto::TokenRecord& record) const;
  absl::Status MakeRoom();  // These two need mutex_.
  absl::Status Save(const proto::TokenRecord& record);

  Store& store_;
  const Clock& clock_;
  const std::optional<ClusterKey> key_;
  const std::shared_ptr<Intakes> administrators_intakes_ = std::make_shared<Intakes>();

  mutable std::shared_mutex mutex_;
  std::map<uint64_t, Entry> tokens_;  // Guarded by mutex_. By serial.
  uint64_t version_;                  // Guarded by mutex_. Of the revocations.
};

}  // namespace millrace::metad
