#include <sys/mman.h>

#include <filesystem>
#include <iostream>
#include <memory>

#include "cli/command.h"
#include "cli/json.h"
#include "cli/local/child.h"
#include "cli/local/interrupt.h"
#include "cli/reseed.h"
#include "cli/terminal.h"
#include "client/admin/backup.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

struct MetaFlags {
  std::string backup;
  std::string dir;
  std::optional<std::string> from;
  bool json = false;
};

absl::StatusOr<admin::SavedBackup> SaveWithProgress(const ClusterConfig& config,
                                                    const std::string& destination) {
  admin::Administrator metad(config);
  StatusLine line;
  return admin::SaveBackup(metad, destination, [&](uint64_t bytes) {
    line.Show("Backing up: " + FormatSize(bytes));
    return CheckInterrupt();
  });
}

absl::Status BackUpMetadata(const MetaFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  CatchInterrupts();
  ASSIGN_OR_RETURN(const admin::SavedBackup saved, SaveWithProgress(config, flags.backup));
  if (flags.json) {
    PrintJson({{"path", saved.path.native()}, {"bytes", saved.bytes}});
  } else {
    std::cout << "Saved " << FormatSize(saved.bytes) << " in " << Printable(saved.path.native())
              << ".\n";
  }
  return absl::OkStatus();
}

// Only metad knows its store, so it does the work.
absl::Status RestoreMetadata(const MetaFlags& flags) {
  ASSIGN_OR_RETURN(const std::filesystem::path file, admin::FindBackup(flags.backup));
  ASSIGN_OR_RETURN(const std::filesystem::path program, FindDaemonProgram("metad"));
  UniqueFd log(memfd_create("restore-log", MFD_CLOEXEC));
  if (!log) return SystemError("cannot make a file in memory");
  ASSIGN_OR_RETURN(Child child, Child::Start(program, {"--dir", flags.dir, "--restore", file}, ".",
                                             std::move(log)));
  RETURN_IF_ERROR(child.AwaitExit());
  std::cout << "Restored " << Printable(file.native()) << " into " << Printable(flags.dir)
            << ". Next:\n\n"
            << "  1. Start metad on that directory, at its old address, or run `millrace up`.\n"
            << "  2. `millrace fsck` names the files whose data is not where the backup says.\n"
            << "  3. `millrace fsck --repair` finds what has moved, and accepts the backup.\n\n"
            << "Step 3 deletes the data that was written since the backup. Until then nothing is "
               "deleted.\n";
  return absl::OkStatus();
}

absl::Status ReseedJournal(const MetaFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  ASSIGN_OR_RETURN(const std::string source, Reseed(config, flags.from));
  std::cout << Printable(source) << " has begun a new journal, and the others copy its store.\n"
            << "Nothing is deleted or repaired until you have run `millrace fsck --repair`.\n";
  return absl::OkStatus();
}

}  // namespace

Command MetaCommand() {
  const auto flags = std::make_shared<MetaFlags>();
  const Command backup = {
      .name = "backup",
      .summary = "Save the metadata as of one instant, while the cluster runs",
      .details = "Keep it on another drive than metad's, and outside the cluster.",
      .example = "millrace meta backup /backups/millrace/",
      .parameters = {{"DEST", "A file, or a directory for a dated file", Required{&flags->backup}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return BackUpMetadata(*flags, cluster); },
  };
  const Command restore = {
      .name = "restore",
      .summary = "Make a metad's directory from a backup",
      .details = "Then start metad there, and run `millrace fsck --repair`.",
      .example = "millrace meta restore /backups/millrace/ ~/cluster/metad-0",
      .parameters = {{"SRC", "A backup, or a directory for its newest one",
                      Required{&flags->backup}},
                     {"DIR", "A missing or empty directory", Required{&flags->dir}}},
      .run = [flags](const std::string&) { return RestoreMetadata(*flags); },
  };
  const Command reseed = {
      .name = "reseed",
      .summary = "Begin a new journal after etcd has been lost",
      .details =
          "Start an empty etcd at the old addresses first, and leave the metads running. The\n"
          "one that has come furthest fills it. Then run `millrace fsck --repair`.",
      .example = "millrace meta reseed",
      .parameters = {{"--from NAME", "Take this metad's store, even if another may be ahead",
                      Text{&flags->from}}},
      .run = [flags](const std::string& cluster) { return ReseedJournal(*flags, cluster); },
  };
  return {
      .name = "meta",
      .summary = "Back up, restore and reseed the metadata",
      .example = "millrace meta backup /backups/millrace/",
      .subcommands = {backup, restore, reseed},
  };
}

}  // namespace millrace::cli
