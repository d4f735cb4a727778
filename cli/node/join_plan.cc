#include "cli/node/join_plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/local/ports.h"
#include "cli/node/addresses.h"
#include "cli/node/node_directory.h"
#include "cli/node/systemd.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint16_t kFirstTargetPort = 7710;

class JoinPlanner {
 public:
  JoinPlanner(const NodeRoot& root, const ClusterConfig& cluster, const JoinWishes& wishes)
      : root_(root), cluster_(cluster), wishes_(wishes) {}

  absl::StatusOr<JoinPlan> Run() && {
    ASSIGN_OR_RETURN(daemons_, LoadNodeDaemons(root_));
    RETURN_IF_ERROR(CheckSameCluster());
    if (wishes_.interface) {
      ASSIGN_OR_RETURN(data_host_, AddressOfInterface(*wishes_.interface));
    }
    if (wishes_.metad) RETURN_IF_ERROR(PlanMetad(*wishes_.metad));
    for (const std::string& drive : wishes_.drives) RETURN_IF_ERROR(PlanDrive(drive));
    for (const NodeDaemon& daemon : daemons_) {
      if (plan_.programs.contains(daemon.role())) continue;
      ASSIGN_OR_RETURN(plan_.programs[daemon.role()], FindUnpackagedProgram(root_, daemon.role()));
    }
    WarnIfPackageIsPassedOver();
    return std::move(plan_);
  }

 private:
  absl::Status CheckSameCluster() {
    const fs::path file = root_ / kNodeClusterFile;
    if (std::error_code ignored; !fs::exists(file, ignored)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ClusterConfig old, ClusterConfig::Load(file.native()));
    if (old.id != cluster_.id || old.key != cluster_.key) {
      return Error(EEXIST, absl::StrCat("this node belongs to another cluster, whose file is ",
                                        Quote(file.native()), ". To leave that one, disable its ",
                                        "units and move that directory away"));
    }
    if (old.DescribeMetads() != cluster_.DescribeMetads() || old.etcd.urls != cluster_.etcd.urls) {
      plan_.warnings.emplace_back("metad's address changes: run `systemctl restart 'millrace-*'`");
    }
    return absl::OkStatus();
  }

  void WarnIfPackageIsPassedOver() {
    for (const auto& [role, program] : plan_.programs) {
      const fs::path packaged = "/usr/bin/millrace-" + role;
      if (std::error_code ignored; !program || !fs::exists(root_ / packaged, ignored) ||
                                   fs::equivalent(*program, packaged, ignored)) {
        continue;
      }
      plan_.warnings.push_back(absl::StrCat("the units will run ", Quote(program->native()),
                                            ". For the package's, join with /usr/bin/millrace"));
    }
  }

  // The daemon that already has `dir`, or null. Refuses what would overlap with another's.
  absl::StatusOr<NodeDaemon*> FindHolder(const fs::path& dir, bool for_metad) {
    const fs::path real = RealPathOf(root_, dir);
    for (NodeDaemon& daemon : daemons_) {
      const fs::path held = RealPathOf(root_, daemon.dir);
      if (!LiesWithin(real, held) && !LiesWithin(held, real)) continue;
      const bool named = std::ranges::any_of(
          plan_.steps, [&](const auto& step) { return step.daemon.number == daemon.number; });
      if (real == held && daemon.is_metad() == for_metad && !named) return &daemon;
      return UsageError(absl::StrCat(Quote(dir.native()), " overlaps with ", daemon.Name(), "'s ",
                                     Quote(daemon.dir.native()),
                                     ": each daemon needs a directory of its own"));
    }
    return nullptr;
  }

  absl::Status Keep(NodeDaemon& daemon, const HostPort& listen) {
    RETURN_IF_ERROR(CheckStillHoldsData(root_, daemon));
    const bool moves = listen.ToString() != daemon.listen.ToString();
    if (moves) RETURN_IF_ERROR(CheckAddress(listen));
    daemon.listen = listen;
    plan_.steps.push_back({.daemon = daemon, .moves = moves});
    return absl::OkStatus();
  }

  absl::Status Add(const NodeDaemon& daemon) {
    ASSIGN_OR_RETURN(const bool empty, InspectNewDirectory(root_, daemon, cluster_.id));
    const std::string name = Quote(daemon.dir.native());
    const auto neighbour = std::ranges::find_if(daemons_, [&](const NodeDaemon& other) {
      return !other.is_metad() && ShareFileSystem(root_, daemon.dir, other.dir);
    });
    if (ShareFileSystem(root_, daemon.dir, "/")) {
      plan_.warnings.push_back(name + " is on the root file system. Is its drive mounted?");
    } else if (!daemon.is_metad() && neighbour != daemons_.end()) {
      plan_.warnings.push_back(absl::StrCat(name, " shares a file system with ", neighbour->Name(),
                                            ": both will count its space, and fail together"));
    }
    daemons_.push_back(daemon);
    plan_.steps.push_back({.daemon = daemon, .format = empty});
    return absl::OkStatus();
  }

  absl::Status CheckAddress(const HostPort& address) const {
    return root_.is_this_machine() ? CheckCanListen(address) : absl::OkStatus();
  }

  // Which of the cluster's metads is this node's.
  absl::StatusOr<uint32_t> FindSeat() const {
    const std::vector<HostPort>& metads = cluster_.metads;
    if (wishes_.metad_number >= metads.size()) {
      return UsageError(absl::StrCat("--metad-number must be below ", metads.size()));
    }
    if (wishes_.metad_number || metads.size() == 1) return wishes_.metad_number.value_or(0);
    std::vector<uint32_t> here;
    for (uint32_t seat = 0; seat < metads.size(); ++seat) {
      if (CheckCanListen({.host = metads[seat].host}).ok()) here.push_back(seat);
    }
    if (here.size() == 1) return here.front();
    return UsageError(absl::StrCat(here.empty() ? "none" : "more than one", " of ",
                                   cluster_.DescribeMetads(),
                                   " is this machine: say which is meant with --metad-number"));
  }

  absl::Status PlanMetad(const std::string& typed) {
    ASSIGN_OR_RETURN(const fs::path dir, NodePathOf(root_, typed));
    ASSIGN_OR_RETURN(const uint32_t seat, FindSeat());
    if (seat > 0 && (wishes_.copies || wishes_.erasure)) {
      return UsageError("--copies and --erasure go with the first metad, which makes the root");
    }
    HostPort listen = cluster_.metads[seat];
    if (MeansLoopbackOnlyHere(listen)) listen.host = "0.0.0.0";
    ASSIGN_OR_RETURN(NodeDaemon* const holder, FindHolder(dir, /*for_metad=*/true));
    if (holder != nullptr) {
      holder->seat = seat;
      RETURN_IF_ERROR(Keep(*holder, listen));
    } else if (!daemons_.empty() && daemons_.front().is_metad()) {
      return Error(EEXIST, "this node's metad has " + Quote(daemons_.front().dir.native()) +
                               " already: name that, or leave --metad out");
    } else {
      RETURN_IF_ERROR(WithContext(CheckAddress(listen),
                                  "the cluster's file puts metad at " + listen.ToString()));
      RETURN_IF_ERROR(Add({.number = std::nullopt, .dir = dir, .listen = listen, .seat = seat}));
    }
    if (!plan_.steps.back().format && (wishes_.copies || wishes_.erasure)) {
      plan_.warnings.emplace_back(
          "the root directory keeps its layout: change it with `millrace layout set millrace:///`");
    }
    return absl::OkStatus();
  }

  absl::Status PlanDrive(const std::string& typed) {
    ASSIGN_OR_RETURN(const fs::path dir, NodePathOf(root_, typed));
    ASSIGN_OR_RETURN(NodeDaemon* const holder, FindHolder(dir, /*for_metad=*/false));
    if (holder != nullptr) {
      return Keep(*holder,
                  {.host = data_host_.value_or(holder->listen.host), .port = holder->listen.port});
    }
    uint32_t number = 0;
    while (std::ranges::count(daemons_, std::optional(number), &NodeDaemon::number) != 0) ++number;
    ASSIGN_OR_RETURN(const HostPort listen, NewTargetAddress());
    return Add({.number = number, .dir = dir, .listen = listen});
  }

  absl::StatusOr<std::string> NewTargetHost() const {
    if (data_host_) return *data_host_;
    const auto other = std::ranges::find(daemons_, false, &NodeDaemon::is_metad);
    if (other != daemons_.end()) return other->listen.host;
    return DefaultDataAddress(cluster_.metads.front());
  }

  absl::StatusOr<HostPort> NewTargetAddress() const {
    HostPort address;
    ASSIGN_OR_RETURN(address.host, NewTargetHost());
    for (address.port = kFirstTargetPort; address.port < UINT16_MAX; ++address.port) {
      const auto has_it = [&](const NodeDaemon& other) {
        return other.listen.port == address.port;
      };
      if (std::ranges::count(cluster_.metads, address.port, &HostPort::port) != 0 ||
          std::ranges::any_of(daemons_, has_it)) {
        continue;
      }
      const absl::Status status = CheckAddress(address);
      if (status.ok()) return address;
      if (ErrnoOf(status) != EADDRINUSE) return status;
    }
    return Error(EADDRINUSE, "cannot find a free port on " + Quote(address.host));
  }

  const NodeRoot& root_;
  const ClusterConfig& cluster_;
  const JoinWishes& wishes_;
  std::optional<std::string> data_host_;  // That of --interface.
  std::vector<NodeDaemon> daemons_;       // Those that the node has, and then those planned.
  JoinPlan plan_;
};

}  // namespace

absl::StatusOr<JoinPlan> JoinPlan::Make(const NodeRoot& root, const ClusterConfig& cluster,
                                        const JoinWishes& wishes) {
  return JoinPlanner(root, cluster, wishes).Run();
}

}  // namespace millrace::cli
