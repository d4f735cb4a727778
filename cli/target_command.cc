#include <iostream>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/command.h"
#include "cli/target_report.h"
#include "cli/work_report.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

struct TargetFlags {
  std::string target;
  bool dead = false;
  bool json = false;
};

absl::StatusOr<uint32_t> ResolveTarget(admin::Administrator& metad, const std::string& word) {
  if (uint32_t id = 0; absl::SimpleAtoi(word, &id)) return id;
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  std::vector<uint32_t> ids;
  for (const auto& target : status.targets()) {
    if (target.info().name() == word && target.stage() != proto::STAGE_REMOVED) {
      ids.push_back(target.info().id());
    }
  }
  if (ids.size() == 1) return ids.front();
  if (ids.empty()) {
    return Error(ENOENT, "no target is named " + Quote(word) + ": see `millrace target list`");
  }
  return Error(EINVAL, absl::StrCat("targets ", absl::StrJoin(ids, ", "), " are all named ",
                                    Quote(word), ": give the id"));
}

// "Target 4 (stored-1)". The number in a name is not the id, so both are shown.
absl::StatusOr<std::string> Introduce(admin::Administrator& metad, uint32_t id) {
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  const auto* target = admin::FindTarget(status, id);
  if (target == nullptr) return absl::StrCat("Target ", id);
  return absl::StrCat("Target ", id, " (", Printable(target->info().name()), ")");
}

absl::Status ChangeStage(admin::Administrator& metad, uint32_t id,
                         proto::ChangeTarget::Action action) {
  absl::StatusOr<proto::AdminReply> reply = metad.ChangeTarget(id, action);
  for (StatusLine line; ErrnoOf(reply.status()) == EINPROGRESS;) {
    line.Show(Printable(reply.status().message()));
    absl::SleepFor(absl::Milliseconds(200));
    reply = metad.ChangeTarget(id, action);
  }
  RETURN_IF_ERROR(reply.status());
  for (const std::string& warning : reply->warnings()) PrintWarning(warning);
  return absl::OkStatus();
}

absl::Status AwaitDrained(admin::Administrator& metad, uint32_t id) {
  proto::TargetStage stage = proto::STAGE_DRAINING;
  const auto has_ended = [&](const proto::ClusterStatus& status) {
    const auto* target = admin::FindTarget(status, id);
    stage = target == nullptr ? proto::STAGE_REMOVED : target->stage();
    return stage != proto::STAGE_DRAINING;
  };
  StatusLine line;
  const absl::Status ended = admin::AwaitWork(metad, has_ended, ShowWorkOn(line));
  if (ErrnoOf(ended) == admin::kWorkIsStuck) {
    return Error(
        EBUSY,
        absl::StrCat("the drain is stuck: ", ended.message(),
                     "\nIt goes on when it can. To call it off, run `millrace target reopen ", id,
                     "`"));
  }
  if (!ended.ok() || stage == proto::STAGE_DRAINED) return ended;
  return Error(ECANCELED,
               absl::StrCat("target ", id, " was ",
                            stage == proto::STAGE_ACTIVE ? "reopened" : "removed", " meanwhile"));
}

absl::Status DrainTarget(admin::Administrator& metad, uint32_t id, const TargetFlags& /*flags*/) {
  ASSIGN_OR_RETURN(const std::string target, Introduce(metad, id));
  RETURN_IF_ERROR(ChangeStage(metad, id, proto::ChangeTarget::DRAIN));
  RETURN_IF_ERROR(AwaitDrained(metad, id));
  std::cout << target << " is drained. To take it out of the cluster:\n\n"
            << "  millrace target remove " << id << "\n";
  return absl::OkStatus();
}

absl::Status ReopenTarget(admin::Administrator& metad, uint32_t id, const TargetFlags& /*flags*/) {
  ASSIGN_OR_RETURN(const std::string target, Introduce(metad, id));
  RETURN_IF_ERROR(ChangeStage(metad, id, proto::ChangeTarget::REOPEN));
  std::cout << target << " takes data again.\n";
  return absl::OkStatus();
}

absl::Status RemoveTarget(admin::Administrator& metad, uint32_t id, const TargetFlags& flags) {
  ASSIGN_OR_RETURN(const std::string target, Introduce(metad, id));
  RETURN_IF_ERROR(ChangeStage(
      metad, id, flags.dead ? proto::ChangeTarget::REMOVE_DEAD : proto::ChangeTarget::REMOVE));
  std::cout << target << " is removed. "
            << (flags.dead ? "`millrace status` shows the repair of what it held.\n"
                           : "Its daemon can be stopped.\n");
  return absl::OkStatus();
}

// Completes a command that acts on one target.
Command OnOneTarget(Command command, const std::shared_ptr<TargetFlags>& flags,
                    absl::Status (*act)(admin::Administrator&, uint32_t, const TargetFlags&)) {
  command.parameters.push_back({"ID", "The target's id, or its name", Required{&flags->target}});
  command.run = [flags, act](const std::string& cluster) -> absl::Status {
    ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
    admin::Administrator metad(config);
    ASSIGN_OR_RETURN(const uint32_t id, ResolveTarget(metad, flags->target));
    return act(metad, id, *flags);
  };
  return command;
}

absl::Status ListTargets(const TargetFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, admin::Administrator(config).Status());
  if (flags.json) {
    PrintJson({{"targets", TargetsJson(status)}});
  } else {
    std::cout << FormatTargets(status);
  }
  return absl::OkStatus();
}

}  // namespace

Command TargetCommand() {
  const auto flags = std::make_shared<TargetFlags>();
  const Command list = {
      .name = "list",
      .summary = "Show each target's state and space",
      .example = "millrace target list --json",
      .parameters = {{"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return ListTargets(*flags, cluster); },
  };
  const Command drain = {
      .name = "drain",
      .summary = "Move all of a target's data to the others",
      .details = "It returns when the target is empty. Ctrl-C leaves the drain running.",
      .example = "millrace target drain 3",
  };
  const Command reopen = {
      .name = "reopen",
      .summary = "Let a target that is draining, drained or failing take data again",
      .example = "millrace target reopen 3",
  };
  const Command remove = {
      .name = "remove",
      .summary = "Take a target out of the cluster for good",
      .details = "It must have been drained, unless it is dead.",
      .example = "millrace target remove 3\nmillrace target remove 5 --dead",
      .parameters = {{"--dead", "Its drive has failed: rebuild its data from the others",
                      Switch{&flags->dead}}},
  };
  return {
      .name = "target",
      .summary = "List, drain and remove drives",
      .example = "millrace target drain 3 && millrace target remove 3",
      .subcommands = {list, OnOneTarget(drain, flags, DrainTarget),
                      OnOneTarget(reopen, flags, ReopenTarget),
                      OnOneTarget(remove, flags, RemoveTarget)},
  };
}

}  // namespace millrace::cli
