// All of metad but its network and its timers.
//
//   store/    the database, its journal, transactions
//   files/    directories, extent maps and extended attributes, as they lie in the store
//   targets/  targets, placement, blobs and their deletion
//   healing/  which blobs to move, where, and when
//   tiers/    which blobs to offload, and the objects in S3 that hold them
//   admin/    what administrators ask for; audit/ is its check of the records
//   trees/    views, snapshots, and trees that are out of sight
//   usage/    what each tree holds, and its quota
//   clients/  registrations, leases, locks and open files
//   access/   tokens, and what each may reach
//   calls/    what clients ask for
//   activity/ which jobs are busy, and which targets slow
//   failover/ the journal on etcd. A leader has a Core for each term, and a standby has none
//
// A call runs on the thread that received it. One that must wait, for a recall or a sync, becomes a
// callback, and is finished by the thread that ends the wait. Locks are taken in this order: the
// registry's, the healer's, the tiers' or the tokens', a transaction's, the ledger's for rewriting,
// a registration's, any other table's, an outbox's.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/clock.h"
#include "common/host_port.h"
#include "common/monitoring/instruments.h"
#include "metad/access/token_table.h"
#include "metad/activity/activity_table.h"
#include "metad/awake_clock.h"
#include "metad/calls/call.h"
#include "metad/clients/registry.h"
#include "metad/healing/healer.h"
#include "metad/tiers/tiering.h"
#include "proto/admin.pb.h"

namespace millrace::metad {

struct CoreOptions {
  std::string cluster;
  std::string name;
  absl::Duration lease;
  absl::Duration client_timeout;
  std::string boot;  // Changes whenever batches that were not synced may have been lost.
  absl::Duration repair_delay = absl::Minutes(10);
  std::optional<ClusterKey> key = {};  // Without one, anybody may do anything.
  std::vector<HostPort> metads = {};   // All of them, if there are several.
  // Adds what only the daemon knows, such as the state of its own drive.
  std::function<void(proto::ClusterStatus&)> complete_status = nullptr;
};

// Thread-safe.
class Core {
 public:
  // The status is for "try again". Refusals are in the reply. It may run on any thread.
  using Done = std::function<void(const absl::Status&)>;

  // Makes the root directory, which belongs to the user who runs this, or to root.
  static absl::Status Format(Journal& journal, const Clock& clock, const proto::Layout& layout,
                             uint32_t name_hash_bits = kMaxNameHashBits,
                             bool owned_by_root = false);

  // The database, the journal and the clock must outlive the result.
  static absl::StatusOr<std::unique_ptr<Core>> Open(CoreOptions options, const Database& database,
                                                    Journal& journal, const Clock& clock);

  // No session may be at work.
  ~Core();

  const CoreOptions& options() const { return options_; }
  const Tables& tables() const { return tables_; }
  Healer& healer() { return healer_; }
  Tiering& tiering() { return tiering_; }
  Registry& registry() { return registry_; }
  const TokenTable& tokens() const { return tokens_; }
  const AwakeClock& awake_clock() const { return awake_clock_; }
  ActivityTable& activity() { return activity_; }
  monitoring::Operations& calls(proto::Request::CallCase kind) { return calls_[kind]; }

  // The protocol to speak with a peer, or why it is refused.
  absl::StatusOr<uint32_t> Admit(std::string_view cluster, uint32_t min_protocol,
                                 uint32_t max_protocol) const;

  // The reply must live until `done` is called.
  void Heartbeat(const proto::Heartbeat& request, proto::HeartbeatReply& reply, Done done);
  void FindOrphans(const proto::Sweep& request, proto::SweepReply& reply, Done done);

  proto::ClusterStatus Status(const proto::GetStatus& request, bool with_clients = false);
  proto::ClusterStatus OwnStatus();
  proto::ClusterActivity Activity(const proto::GetStatus& request, bool with_descriptions);
  // These two may take long.
  proto::AdminReply Administer(const proto::AdminRequest& request);
  absl::Status Backup(const proto::GetBackup& request,
                      absl::FunctionRef<absl::Status(std::string)> write);

  // Acts on what has timed out, and returns how soon to call it again.
  absl::Duration KeepTime();

 private:
  Core(CoreOptions options, std::unique_ptr<Store> store, const Clock& clock);

  absl::Status Load();
  absl::Status CheckCluster(std::string_view cluster) const;
  absl::Status FillStatus(proto::ClusterStatus& status);

  const CoreOptions options_;
  const std::unique_ptr<Store> store_;
  const std::optional<Signer> signer_;
  TokenTable tokens_;
  AwakeClock awake_clock_;
  TargetTable targets_;
  BlobTable blobs_;
  Healer healer_;
  Tiering tiering_;
  std::mutex changing_targets_;
  SnapshotTable snapshots_;
  ViewTable views_;
  Discards discards_;
  Ledger ledger_;
  LeaseTable leases_;
  LeaseTable::Change emptying_;
  LockTable locks_;
  OpenFiles open_files_;
  Registry registry_;
  const Tables tables_;
  ActivityTable activity_{tables_.clock};
  std::vector<monitoring::Operations> calls_;  // By the number of the call's field.
};

}  // namespace millrace::metad
