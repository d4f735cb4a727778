#include "cli/local/cluster_start.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/local/child.h"
#include "cli/local/cluster_directory.h"
#include "cli/local/drive_replacement.h"
#include "cli/local/election.h"
#include "cli/local/interrupt.h"
#include "cli/local/local_etcd.h"
#include "cli/local/poll.h"
#include "cli/local/ports.h"
#include "cli/terminal.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"
#include "fabric/server.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;
using Daemon = ClusterRecord::Daemon;

constexpr absl::Duration kRegistrationPatience = absl::Minutes(1);
constexpr absl::Duration kPortPatience = absl::Seconds(2);

// Where and how the targets serve.
struct TargetNetwork {
  std::string host;
  std::string provider;
};

absl::StatusOr<TargetNetwork> ChooseNetwork(const ClusterRecord& record) {
  if (!HostPort{.host = record.listen}.IsLoopback()) {
    return TargetNetwork{.host = record.listen, .provider = record.provider};
  }
  // Where nobody is authenticated, leaving loopback must be asked for by name.
  if (record.needs_rdma() || (record.provider == "auto" && !record.is_insecure())) {
    const absl::StatusOr<std::string> card = fabric::FindRdmaHost(record.provider);
    if (card.ok()) return TargetNetwork{.host = *card, .provider = record.provider};
    if (record.needs_rdma()) return WithContext(card.status(), "--provider " + record.provider);
  }
  return TargetNetwork{.host = record.listen, .provider = "tcp"};
}

absl::Status PickPorts(ClusterRecord& record) {
  std::set<uint16_t> taken;
  for (const Daemon& daemon : record.daemons) taken.insert({daemon.port, daemon.metrics_port});
  for (Daemon& daemon : record.daemons) {
    for (uint16_t* port : {&daemon.port, &daemon.metrics_port}) {
      if (*port != 0) continue;
      ASSIGN_OR_RETURN(*port, PickPort(record.listen, taken));
      taken.insert(*port);
    }
  }
  return absl::OkStatus();
}

// The record that the wishes lead to. Daemons whose settings change are stopped.
absl::StatusOr<ClusterRecord> UpdateRecord(const ClusterDirectory& directory,
                                           const ClusterWishes& wishes) {
  if (!directory.HasRecord()) {
    if (HoldsNothing(directory.path())) return ClusterRecord::New(wishes);
    return Error(ENOTEMPTY,
                 Quote(directory.path().native()) +
                     " is not empty and is not a cluster: name a new or empty directory");
  }
  ASSIGN_OR_RETURN(const ClusterRecord old, ClusterRecord::Load(directory.path()));
  ASSIGN_OR_RETURN(ClusterRecord record, old.With(wishes));
  const bool moves = record.listen != old.listen || record.provider != old.provider;
  if (moves && !directory.FindDaemons().empty()) {
    return Error(EBUSY, absl::StrCat("--listen and --provider cannot change while the "
                                     "cluster runs: first run `millrace down ",
                                     ShellWord(directory.path().native()), "`"));
  }
  if (moves) RETURN_IF_ERROR(CheckCanListen({.host = record.listen}));
  if (record.capacity_bytes != old.capacity_bytes) RETURN_IF_ERROR(directory.StopEach("stored"));
  if (record.repair_delay != old.repair_delay) RETURN_IF_ERROR(directory.StopEach("metad"));
  if (record.metads() != old.metads()) {  // Clients learn of the new ones by themselves.
    RETURN_IF_ERROR(FindEtcdProgram().status());
    RETURN_IF_ERROR(directory.StopAll());
  }
  return record;
}

// One run of `up`, once its settings are decided.
class Startup {
 public:
  Startup(const ClusterDirectory& directory, ClusterRecord record, TargetNetwork network)
      : directory_(directory), record_(std::move(record)), network_(std::move(network)) {}

  absl::StatusOr<StartedCluster> Run() && {
    absl::Status status = Advance();
    const auto settled = [&] {
      if (!status.ok() || LacksMetad()) return true;
      if (FindUnregistered().empty()) return true;
      status = Advance();  // One that seemed to be running may have been on its way out.
      return false;
    };
    if (!PollUntil(kRegistrationPatience, settled)) {
      for (const Daemon* daemon : FindUnregistered()) {
        Fail(*daemon, Error(ETIMEDOUT, "it runs, but does not answer"));
      }
    }
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(record_.Save(directory_.path()));
    if (!failures_.empty()) {
      const auto line = [](std::string* out, const auto& failure) { out->append(failure.second); };
      return Error(EIO, absl::StrJoin(failures_, "\n", line));
    }
    return StartedCluster{.path = directory_.path(),
                          .record = record_,
                          .started = {started_.begin(), started_.end()},
                          .notes = Notes(),
                          .provider = provider_};
  }

 private:
  absl::Status Advance() {
    ReplaceLostMetads();
    RETURN_IF_ERROR(StartMissing());
    if (LacksMetad()) return absl::OkStatus();
    const size_t before = replaced_.size();
    for (Daemon& daemon : record_.daemons) {
      if (IsVacantTarget(daemon) && !failures_.contains(daemon.name)) Replace(daemon);
    }
    if (replaced_.size() == before) return absl::OkStatus();
    RETURN_IF_ERROR(record_.Save(directory_.path()));
    return StartMissing();
  }

  std::span<Daemon> Metads() { return std::span(record_.daemons).first(record_.metads()); }

  bool LacksMetad() {
    return failures_.contains(kLocalEtcd) ||
           std::ranges::all_of(Metads(),
                               [&](const Daemon& metad) { return failures_.contains(metad.name); });
  }

  // While another has the metadata, one whose directory is gone starts anew as a standby.
  void ReplaceLostMetads() {
    const auto is_gone = [&](const Daemon& metad) {
      return HoldsNothing(directory_.path() / metad.name);
    };
    if (std::ranges::all_of(Metads(), is_gone)) return;
    for (Daemon& metad : Metads()) {
      if (!metad.formatted || !is_gone(metad) || !directory_.Stop(metad.name).ok()) continue;
      metad.formatted = false;
      replaced_metads_.push_back(metad.name);
    }
  }

  // Only the first metad makes a root directory, and only before any target has joined.
  bool IsToBeStandby(const Daemon& metad) const {
    const auto has_joined = [](const Daemon& other) {
      return !other.is_metad() && other.formatted;
    };
    return record_.has_etcd() &&
           (&metad != &record_.daemons.front() || std::ranges::any_of(record_.daemons, has_joined));
  }

  bool IsVacantTarget(const Daemon& daemon) const {
    return !daemon.is_metad() && daemon.formatted && HoldsNothing(directory_.path() / daemon.name);
  }

  // The record changes last, so an `up` that is cut short leaves the next one the same to do.
  void Replace(Daemon& daemon) {
    const absl::Status retired = RetireDrive(directory_, record_.Config(), daemon);
    if (retired.ok()) {
      daemon.formatted = false;
      replaced_.push_back(daemon.name);
    } else if (ErrnoOf(retired) != EHOSTUNREACH) {
      failures_[daemon.name] = absl::StrCat(daemon.name, ": ", retired.message());
    }
  }

  std::vector<std::string> Notes() const {
    std::vector<std::string> notes;
    notes.reserve(replaced_metads_.size() + replaced_.size() + removed_.size());
    for (const std::string& name : replaced_metads_) {
      notes.push_back(name + " has lost its data, and has copied the leader's.");
    }
    for (const std::string& name : replaced_) {
      notes.push_back(name + " has lost its data, so an empty target takes its place.");
    }
    for (const std::string& name : removed_) {
      notes.push_back(name +
                      " has been removed, and takes no data. For an empty target in its "
                      "place, delete its directory once `status` is ok, and run `up` again.");
    }
    return notes;
  }

  // Starts, side by side, each daemon that is not running, has not failed, and has its data.
  absl::Status StartMissing() {
    const std::map<std::string, Process> running = directory_.FindDaemons();
    std::vector<std::pair<Daemon*, Child>> children;
    for (Daemon& daemon : record_.daemons) {
      if (failures_.contains(daemon.name) || IsVacantTarget(daemon)) continue;
      if (const auto found = running.find(daemon.name); found != running.end()) {
        RETURN_IF_ERROR(Adopt(daemon, found->second));
      } else if (absl::StatusOr<Child> child = Launch(daemon); child.ok()) {
        RETURN_IF_ERROR(directory_.WritePid(daemon.name, child->pid()));
        children.emplace_back(&daemon, *std::move(child));
      } else {
        failures_[daemon.name] = absl::StrCat(daemon.name, ": ", child.status().message());
      }
    }
    for (auto& [daemon, child] : children) {
      if (daemon->is_metad()) AwaitReady(*daemon, child);
    }
    if (record_.has_etcd() && !LacksMetad()) {
      if (!running.contains(kLocalEtcd)) started_.insert(kLocalEtcd);
      const absl::Status elected = AwaitElection(directory_, record_.Config());
      if (!elected.ok()) failures_[kLocalEtcd] = elected.message();
    }
    // Without metad a target may never become ready.
    for (auto& [daemon, child] : children) {
      if (!daemon->is_metad() && !LacksMetad()) AwaitReady(*daemon, child);
    }
    RETURN_IF_ERROR(record_.Save(directory_.path()));
    return CheckInterrupt();
  }

  void AwaitReady(Daemon& daemon, Child& child) {
    const absl::Status ready = child.AwaitReady();
    if (!ready.ok()) Fail(daemon, ready);
    daemon.formatted |= ready.ok();
  }

  absl::Status Adopt(const Daemon& daemon, const Process& process) {
    if (process.CurrentState() == Process::State::kFrozen) {
      failures_[daemon.name] =
          absl::StrCat(daemon.name, " is frozen: wake it with `kill -CONT ", process.pid(), "`");
    } else if (daemon.formatted && HoldsNothing(directory_.path() / daemon.name)) {
      failures_[daemon.name] = absl::StrCat(daemon.name, ": ", Vanished(daemon).message());
    }
    return directory_.WritePid(daemon.name, process.pid());
  }

  absl::Status Vanished(const Daemon& daemon) const {
    return Error(ENOENT, Quote((directory_.path() / daemon.name).native()) +
                             " is missing or empty, and will not be formatted again, since it held "
                             "data. Put it back (is its drive mounted?) and run `up` again" +
                             (daemon.name.starts_with("metad")
                                  ? ". If it is lost, see `millrace meta restore`"
                                  : ""));
  }

  absl::StatusOr<Child> Launch(const Daemon& daemon) {
    if (daemon.formatted && HoldsNothing(directory_.path() / daemon.name)) return Vanished(daemon);
    if (!started_.insert(daemon.name).second) {
      return Error(ECHILD, "it ended soon after it started: see " +
                               Quote(directory_.LogOf(daemon.name).native()));
    }
    ASSIGN_OR_RETURN(const fs::path program,
                     FindDaemonProgram(daemon.is_metad() ? "metad" : "stored"));
    RETURN_IF_ERROR(directory_.AwaitRelease(daemon.name));
    // A daemon that was just killed may keep its port a little longer. If another program has the
    // port, the new daemon will say so.
    PollUntil(kPortPatience,
              [&] { return ErrnoOf(CheckCanListen(Address(daemon))) != EADDRINUSE; });
    ASSIGN_OR_RETURN(UniqueFd log, OpenLog(directory_.LogOf(daemon.name)));
    return Child::Start(program, Arguments(daemon), directory_.path(), std::move(log));
  }

  HostPort Address(const Daemon& daemon) const {
    return {.host = daemon.is_metad() ? record_.listen : network_.host, .port = daemon.port};
  }

  std::vector<std::string> Arguments(const Daemon& daemon) const {
    std::vector<std::string> words;
    const auto add = [&](std::string flag, const auto& value) {
      words.insert(words.end(), {std::move(flag), absl::StrCat(value)});
    };
    add("--dir", (directory_.path() / daemon.name).native());
    add("--cluster", directory_.path().native());
    add("--name", daemon.name);
    add("--listen", Address(daemon).ToString());
    add("--metrics", HostPort{.host = record_.listen, .port = daemon.metrics_port}.ToString());
    add("--log-file", directory_.LogOf(daemon.name).native());
    add("--ready-fd", Child::kReadyFd);
    if (record_.is_insecure()) words.emplace_back("--insecure");
    if (!daemon.formatted) words.emplace_back("--format");
    if (daemon.is_metad()) {
      if (!daemon.formatted && IsToBeStandby(daemon)) words.emplace_back("--standby");
      if (!daemon.formatted && record_.erasure) add("--erasure", record_.erasure->ToString());
      if (!daemon.formatted && !record_.erasure) add("--copies", record_.copies);
      if (record_.repair_delay) add("--repair-delay", absl::ToDoubleSeconds(*record_.repair_delay));
    } else {
      add("--provider", network_.provider);
      if (record_.capacity_bytes != 0) add("--capacity", record_.capacity_bytes);
    }
    return words;
  }

  // The daemons that have not failed, and that metad does not yet show as serving.
  std::vector<const Daemon*> FindUnregistered() {
    const auto status = FetchClusterStatus(record_.Config(), absl::Seconds(5));
    if (!status.ok()) return {&record_.daemons.front()};
    std::set<std::string> serving;
    for (const Daemon& metad : Metads()) {
      if (!failures_.contains(metad.name)) serving.insert(metad.name);
    }
    std::set<std::string> members = serving;
    for (const auto& target : status->targets()) {
      if (!target.info().up()) continue;
      serving.insert(target.info().name());
      if (target.stage() != proto::STAGE_REMOVED) members.insert(target.info().name());
      provider_ = target.info().address().provider();
    }
    std::vector<const Daemon*> waiting;
    for (Daemon& daemon : record_.daemons) {
      if (serving.contains(daemon.name) && !IsVacantTarget(daemon)) {
        daemon.formatted = true;
        if (!members.contains(daemon.name)) removed_.insert(daemon.name);
      } else if (!failures_.contains(daemon.name)) {
        waiting.push_back(&daemon);
      }
    }
    return waiting;
  }

  void Fail(const Daemon& daemon, const absl::Status& why) {
    const std::string_view words = absl::StripPrefix(
        why.message(), daemon.is_metad() ? "millrace-metad: " : "millrace-stored: ");
    failures_[daemon.name] = absl::StrCat(daemon.name, " did not start: ", words, " (see ",
                                          Quote(directory_.LogOf(daemon.name).native()), ")");
    if (daemon.is_metad() && daemon.formatted && HoldsNothing(directory_.path() / daemon.name)) {
      failures_[daemon.name] += ". If its drive is lost, run `millrace meta restore`";
    }
  }

  const ClusterDirectory& directory_;
  ClusterRecord record_;
  const TargetNetwork network_;
  std::set<std::string> started_;
  std::vector<std::string> replaced_metads_;
  std::vector<std::string> replaced_;
  std::set<std::string> removed_;                // These run, but metad has removed them.
  std::map<std::string, std::string> failures_;  // A line for each daemon, by name.
  std::string provider_;
};

}  // namespace

absl::StatusOr<StartedCluster> StartCluster(const fs::path& path, const ClusterWishes& wishes) {
  if (std::error_code error; !fs::exists(path, error)) {
    // A refusal should leave no directory behind.
    ASSIGN_OR_RETURN(const ClusterRecord trial, ClusterRecord::New(wishes));
    RETURN_IF_ERROR(CheckCanListen({.host = trial.listen}));
    RETURN_IF_ERROR(ChooseNetwork(trial).status());
    if (trial.has_etcd()) RETURN_IF_ERROR(FindEtcdProgram().status());
    fs::create_directories(path, error);
    if (error) return WithContext(Error(error.value()), "cannot make " + Quote(path.native()));
  }
  ASSIGN_OR_RETURN(const ClusterDirectory directory, ClusterDirectory::Lock(path));
  const bool is_new = !directory.HasRecord();
  ASSIGN_OR_RETURN(ClusterRecord record, UpdateRecord(directory, wishes));
  ASSIGN_OR_RETURN(TargetNetwork network, ChooseNetwork(record));
  RETURN_IF_ERROR(PickPorts(record));
  RETURN_IF_ERROR(record.Save(directory.path()));
  auto result = Startup(directory, std::move(record), std::move(network)).Run();
  if (!result.ok() && is_new) directory.StopAll().IgnoreError();
  return result;
}

}  // namespace millrace::cli
