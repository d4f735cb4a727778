#include "metad/core.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/version.h"
#include "metad/admin/admin.h"
#include "metad/admin/backup.h"
#include "metad/targets/health.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxListedClients = 16384;
constexpr absl::Duration kTickPeriod = absl::Milliseconds(250);
static_assert(kTickPeriod < AwakeClock::kLongestStep);

int LastCallNumber() {
  const auto& fields = *proto::Request::descriptor();
  int last = 0;
  for (int i = 0; i < fields.field_count(); ++i) last = std::max(last, fields.field(i)->number());
  return last;
}

template <typename Reply>
void Refuse(const absl::Status& why, Reply& reply, const Core::Done& done) {
  ToProto(why, reply.mutable_error());
  done(absl::OkStatus());
}

template <typename Reply>
void ReplyWhenDurable(Syncer& syncer, Reply& reply, Core::Done done) {
  syncer.WhenDurable([&syncer, &reply, done = std::move(done)](const absl::Status& synced) {
    reply.set_journal_position(syncer.durable_position());
    done(synced);
  });
}

}  // namespace

absl::Status Core::Format(Journal& journal, const Clock& clock, const proto::Layout& layout,
                          uint32_t name_hash_bits, bool owned_by_root) {
  proto::Attr root;
  root.set_inode(kRootInode.value());
  root.set_parent(kRootInode.value());
  root.set_mode(S_IFDIR | 0755);
  root.set_nlink(2);
  root.set_uid(owned_by_root ? 0 : geteuid());
  root.set_gid(owned_by_root ? 0 : getegid());
  root.set_ctime(clock.WallNanos());
  root.set_mtime(root.ctime());
  root.set_atime(root.ctime());
  root.set_version(1);
  root.set_data_version(1);
  *root.mutable_layout() = layout;
  return Store::Format(journal, root, name_hash_bits);
}

absl::StatusOr<std::unique_ptr<Core>> Core::Open(CoreOptions options, const Database& database,
                                                 Journal& journal, const Clock& clock) {
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Store::Open(database, journal, options.boot));
  std::unique_ptr<Core> core(new Core(std::move(options), std::move(store), clock));
  RETURN_IF_ERROR(core->Load());
  return core;
}

Core::Core(CoreOptions options, std::unique_ptr<Store> store, const Clock& clock)
    : options_(std::move(options)),
      store_(std::move(store)),
      signer_(options_.key),
      tokens_(*store_, clock, options_.key),
      awake_clock_(clock),
      targets_(*store_, clock, awake_clock_, options_.repair_delay),
      blobs_(*store_, targets_, clock),
      healer_(*store_, awake_clock_, targets_, blobs_),
      tiering_(*store_, clock, awake_clock_, targets_, blobs_, signer_ ? &*signer_ : nullptr),
      snapshots_(*store_, blobs_),
      ledger_(*store_),
      leases_(clock, options_.lease),
      emptying_(leases_, ClientId()),
      open_files_(store_->epoch_start()),
      registry_(*store_, awake_clock_,
                {.leases = leases_,
                 .locks = locks_,
                 .open_files = open_files_,
                 .blobs = blobs_,
                 .views = views_},
                options_.lease),
      tables_{.clock = clock,
              .store = *store_,
              .targets = targets_,
              .blobs = blobs_,
              .leases = leases_,
              .locks = locks_,
              .open_files = open_files_,
              .snapshots = snapshots_,
              .views = views_,
              .discards = discards_,
              .ledger = ledger_,
              .emptying = emptying_,
              .signer = signer_ ? &*signer_ : nullptr},
      calls_(LastCallNumber() + 1) {}

Core::~Core() { store_->syncer().Stop(); }

absl::Status Core::Load() {
  const View& view = store_->latest();
  RETURN_IF_ERROR(ledger_.Load());
  RETURN_IF_ERROR(tokens_.Load());
  RETURN_IF_ERROR(blobs_.Load());
  RETURN_IF_ERROR(tiering_.Load());
  RETURN_IF_ERROR(snapshots_.Load());
  RETURN_IF_ERROR(discards_.Load(view));
  RETURN_IF_ERROR(locks_.Load(view));
  RETURN_IF_ERROR(view.ForEach<proto::Counter>(
      Table::kNameless, [&](std::string_view key, const proto::Counter&) {
        open_files_.Stamp(InodeId(KeyNumber(key, 0)), /*holds_space=*/true);
        return absl::OkStatus();
      }));
  // These come last, as they start the clocks on targets and clients.
  RETURN_IF_ERROR(targets_.Load());
  return registry_.Load();
}

absl::Status Core::CheckCluster(std::string_view cluster) const {
  if (cluster == options_.cluster) return absl::OkStatus();
  return Error(EINVAL,
               absl::StrCat("this metad belongs to another cluster, ", Quote(options_.cluster),
                            ", not to ", Quote(cluster.substr(0, kMaxNameLength))));
}

absl::StatusOr<uint32_t> Core::Admit(std::string_view cluster, uint32_t min_protocol,
                                     uint32_t max_protocol) const {
  const uint32_t protocol = std::min(max_protocol, kMaxProtocol);
  if (protocol < std::max(min_protocol, kMinProtocol)) {
    return Error(EPROTONOSUPPORT, absl::StrCat("this metad speaks protocols ", kMinProtocol, " to ",
                                               kMaxProtocol, ", not ", min_protocol, " to ",
                                               max_protocol, ": upgrade the older program"));
  }
  RETURN_IF_ERROR(CheckCluster(cluster));
  return protocol;
}

void Core::Heartbeat(const proto::Heartbeat& request, proto::HeartbeatReply& reply, Done done) {
  const absl::StatusOr<uint32_t> protocol =
      Admit(request.cluster(), request.min_protocol(), request.max_protocol());
  if (!protocol.ok()) return Refuse(protocol.status(), reply, done);
  const absl::StatusOr<TargetId> target = targets_.Hear(request);
  if (ErrnoOf(target.status()) == EAGAIN) return done(target.status());
  if (!target.ok()) return Refuse(target.status(), reply, done);
  reply.set_protocol(*protocol);
  reply.set_target(target->value());
  activity_.NoteTarget(*target, request.load());

  targets_.Instruct(*target, reply);
  tokens_.TellRevocations(request.revocations_version(), reply);
  if (const absl::Status taken = healer_.Exchange(*target, request, reply); !taken.ok())
    return done(taken);
  if (const absl::Status taken = tiering_.Exchange(*target, request, reply); !taken.ok())
    return done(taken);
  if (targets_.MayDeleteOn(*target)) {
    absl::StatusOr<DeleteOrders> orders = blobs_.ExchangeOrders(*target, request.done());
    if (!orders.ok()) return done(orders.status());
    *reply.mutable_orders() = *std::move(orders);
  }
  if (request.target() == 0 || !reply.orders().empty() || !reply.moves().empty() || reply.trust() ||
      !reply.tiers().uploads().empty() || !reply.tiers().deletions().empty()) {
    return ReplyWhenDurable(store_->syncer(), reply, std::move(done));
  }
  reply.set_journal_position(store_->syncer().durable_position());
  done(absl::OkStatus());
}

void Core::FindOrphans(const proto::Sweep& request, proto::SweepReply& reply, Done done) {
  if (const absl::Status ours = CheckCluster(request.cluster()); !ours.ok()) {
    return Refuse(ours, reply, done);
  }
  if (!targets_.MayDeleteOn(TargetId(request.target()))) {
    return Refuse(Error(EPERM, absl::StrCat("target ", request.target(), " has sent this metad no ",
                                            "heartbeat, or has seen later metadata than it has")),
                  reply, done);
  }
  absl::StatusOr<DeleteOrders> orphans = blobs_.FindOrphans(request);
  if (!orphans.ok()) return Refuse(orphans.status(), reply, done);
  *reply.mutable_orphans() = *std::move(orphans);
  ReplyWhenDurable(store_->syncer(), reply, std::move(done));
}

absl::Status Core::FillStatus(proto::ClusterStatus& status) {
  proto::InodeRecord root;
  RETURN_IF_ERROR(LoadInode(store_->latest(), kRootInode, root));
  *status.mutable_root_layout() = root.attr().layout();
  status.set_metad_name(options_.name);
  status.set_metad_version(kVersion);
  status.set_metad_time(tables_.clock.WallNanos());
  status.set_inodes(store_->inode_count());
  status.set_clients(registry_.size());

  proto::Counter last_backup;
  RETURN_IF_ERROR(
      store_->latest().Find(Key(Table::kSingles, Single::kLastBackup), last_backup).status());
  status.set_last_backup(last_backup.value());
  *status.mutable_work() = healer_.Report();
  const std::vector<Target> targets = targets_.All();
  ASSIGN_OR_RETURN(const BlobCounts blobs, blobs_.Count(targets_.FindAbsences()));
  AssessHealth(targets, blobs, *store_, status);
  if (options_.metads.empty()) AssessBackup(tables_.clock.WallNanos(), status);
  AssessSpeed(targets, activity_.SlowTargets(), status);
  AssessReach(targets, activity_.UnreachableTargets(), status);
  if (options_.complete_status) options_.complete_status(status);
  return absl::OkStatus();
}

proto::ClusterStatus Core::Status(const proto::GetStatus& request, bool with_clients) {
  proto::ClusterStatus status;
  absl::Status result = CheckCluster(request.cluster());
  if (result.ok()) result = FillStatus(status);
  if (result.ok()) tiering_.Report(/*with_policies=*/with_clients, status);
  if (!result.ok()) ToProto(result, status.mutable_error());
  for (const auto& [id, record, metrics] :
       registry_.List(result.ok() && with_clients ? kMaxListedClients : 0)) {
    proto::ClusterStatus::Client& client = *status.add_client_list();
    client.set_id(id.value());
    client.set_description(record.description());
    client.set_version(record.version());
    client.set_token(tokens_.NameOf(record.token_serial()));
    client.set_metrics(metrics);
  }
  return status;
}

proto::ClusterStatus Core::OwnStatus() {
  proto::GetStatus request;
  request.set_cluster(options_.cluster);
  return Status(request);
}

proto::ClusterActivity Core::Activity(const proto::GetStatus& request, bool with_descriptions) {
  proto::ClusterActivity recent;
  if (const absl::Status ours = CheckCluster(request.cluster()); !ours.ok()) {
    ToProto(ours, recent.mutable_error());
    return recent;
  }
  for (const Target& target : targets_.All()) {
    if (!target.is_removed()) *recent.add_targets()->mutable_info() = target.Info();
  }
  activity_.Describe(with_descriptions, recent);
  return recent;
}

proto::AdminReply Core::Administer(const proto::AdminRequest& request) {
  const Administration admin{.clock = tables_.clock,
                             .store = *store_,
                             .targets = targets_,
                             .blobs = blobs_,
                             .healer = healer_,
                             .tiering = tiering_,
                             .tokens = tokens_,
                             .changing = changing_targets_};
  proto::AdminReply reply;
  absl::Status result = CheckCluster(request.cluster());
  if (result.ok()) result = metad::Administer(admin, request, reply);
  if (!result.ok()) ToProto(result, reply.mutable_error());
  return reply;
}

absl::Status Core::Backup(const proto::GetBackup& request,
                          absl::FunctionRef<absl::Status(std::string)> write) {
  RETURN_IF_ERROR(CheckCluster(request.cluster()));
  proto::BackupPiece::Head head;
  head.set_format(kFormat);
  head.set_cluster(options_.cluster);
  head.set_time(tables_.clock.WallNanos());
  const std::unique_ptr<View> view = store_->SettledSnapshot();
  RETURN_IF_ERROR(store_->journal().CheckAuthority());
  return WriteBackup(*view, head, write);
}

absl::Duration Core::KeepTime() {
  awake_clock_.Tick();
  for (const auto& resume : leases_.Expire()) resume();
  targets_.KeepTime();
  registry_.EndSilent(options_.client_timeout);
  return std::min(kTickPeriod, leases_.NextExpiry() - tables_.clock.Now());
}

}  // namespace millrace::metad
