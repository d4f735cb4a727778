#include <iostream>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/work_report.h"
#include "client/admin/fsck.h"
#include "common/error.h"

namespace millrace::cli {
namespace {

struct FsckFlags {
  bool data = false;
  bool repair = false;
  bool json = false;
};

absl::StatusOr<admin::FsckReport> FsckWithProgress(const FsckFlags& flags,
                                                   const ClusterConfig& config) {
  admin::Administrator metad(config);
  StatusLine line;
  line.Show("Checking the metadata");
  const auto on_check = [&](uint64_t checked, uint64_t blobs) {
    line.Show(absl::StrCat("Checking chunks: ", WithCommas(checked), " of ", Count(blobs, "blob")));
  };
  return admin::Fsck(metad, {.data = flags.data,
                             .repair = flags.repair,
                             .on_check = on_check,
                             .on_repair = ShowWorkOn(line)});
}

Json::Object FsckJson(const admin::FsckReport& report, bool ok) {
  const admin::Findings& found = report.findings;
  const proto::Audit& audit = found.audit;
  Json::Array lost;
  Json::Array degraded;
  for (const auto& [path, is_lost] : report.files) (is_lost ? lost : degraded).emplace_back(path);
  Json::Array tier_failures;
  for (const auto& [tier, failure] : found.tier_failures) tier_failures.emplace_back(failure);
  return {{"ok", ok},
          {"restored", audit.restored()},
          {"inodes", audit.inodes()},
          {"snapshots", audit.snapshots()},
          {"fault_count", audit.fault_count()},
          {"faults", Json::Array(audit.faults().begin(), audit.faults().end())},
          {"blobs", Json::Object{{"total", audit.blobs()},
                                 {"degraded", found.degraded_blobs.size()},
                                 {"lost", found.lost_blobs.size()},
                                 {"offloaded", found.offloaded_blobs}}},
          {"chunks", Json::Object{{"total", found.chunks},
                                  {"missing", found.missing_chunks},
                                  {"bad", found.bad_chunks}}},
          {"files",
           Json::Object{{"lost", lost}, {"degraded", degraded}, {"more", report.has_more_files}}},
          {"silent_targets", Json::Array(found.silent_targets.begin(), found.silent_targets.end())},
          {"tier_failures", tier_failures},
          {"repair", Json::Object{{"reported_chunks", report.reported_chunks},
                                  {"relocated_blobs", report.relocated_blobs},
                                  {"accepted_restore", report.accepted_restore}}}};
}

void PrintRepairs(const admin::FsckReport& report) {
  if (report.relocated_blobs > 0) {
    std::cout << "Found " << Count(report.relocated_blobs, "blob")
              << " elsewhere than metad had recorded.\n";
  }
  if (report.accepted_restore) {
    std::cout
        << "The restored metadata is accepted. Chunks that it does not know will be deleted.\n";
  }
  if (report.reported_chunks > 0) {
    std::cout << "Asked for the repair of " << Count(report.reported_chunks, "chunk")
              << ", and checked again.\n";
  }
}

void PrintFindings(const admin::FsckReport& report) {
  const admin::Findings& found = report.findings;
  const proto::Audit& audit = found.audit;
  Table table;
  for (const std::string& fault : audit.faults()) table.push_back({"Fault:", fault});
  for (const std::string& target : found.silent_targets) table.push_back({"Silent:", target});
  for (const auto& [tier, failure] : found.tier_failures) table.push_back({"Tier:", failure});
  for (const bool lost : {true, false}) {
    for (const auto& [path, is_lost] : report.files) {
      if (is_lost == lost) table.push_back({lost ? "Lost:" : "Degraded:", path});
    }
  }
  std::cout << FormatTable(table) << (report.has_more_files ? "More files are affected.\n" : "")
            << "Checked " << Count(audit.inodes(), "inode") << ", "
            << Count(audit.snapshots(), "snapshot") << ", " << Count(audit.blobs(), "blob")
            << " and " << Count(found.chunks, "chunk")
            << (found.is_clean() ? ": all is well.\n" : ".\n");
  if (audit.restored()) {
    std::cout
        << "The metadata is a restored backup, so data may have moved or gone since. Nothing is "
           "deleted until `millrace fsck --repair` has looked for it.\n";
  }
}

// What is wrong and what to do, a line each.
std::vector<std::string> FsckComplaints(const FsckFlags& flags, const admin::FsckReport& report) {
  const admin::Findings& found = report.findings;
  std::vector<std::string> lines;
  if (found.audit.fault_count() > 0) {
    lines.push_back("the metadata has " + Count(found.audit.fault_count(), "fault") +
                    ", which fsck cannot mend: copy the data out, or restore a backup");
  }
  if (found.missing_chunks + found.bad_chunks > 0) {
    lines.push_back(absl::StrCat(Count(found.missing_chunks, "chunk"), " missing and ",
                                 WithCommas(found.bad_chunks), " bad, which leaves ",
                                 Count(found.degraded_blobs.size(), "blob"), " degraded and ",
                                 WithCommas(found.lost_blobs.size()), " lost"));
    if (!report.stuck_because.empty() && !found.degraded_blobs.empty()) {
      lines.push_back("the repair is stuck: " + report.stuck_because);
    }
    if (!found.tier_failures.empty()) {
      lines.emplace_back("offloaded data counts as lost for as long as S3 does not give it back");
    }
    // --repair leaves the chunks of silent targets alone.
    if (!flags.repair && (found.bad_chunks > 0 || found.silent_targets.empty())) {
      lines.push_back(absl::StrCat("to mend what can be, run `millrace fsck ",
                                   flags.data ? "--data " : "", "--repair`"));
    } else if (flags.repair && !found.lost_blobs.empty() && !found.audit.restored()) {
      lines.emplace_back(
          "lost files come back if a drive that held them does: otherwise delete or rewrite them");
    }
  }
  if (flags.repair && found.audit.restored()) {
    lines.emplace_back(
        "the restored metadata is not accepted until every target has been searched");
  }
  if (!lines.empty() && !found.silent_targets.empty()) {
    lines.emplace_back(
        "start the silent targets, or give them up with `millrace target remove ID --dead`");
  }
  return lines;
}

absl::Status RunFsck(const FsckFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  ASSIGN_OR_RETURN(const admin::FsckReport report, FsckWithProgress(flags, config));
  for (const std::string& warning : report.warnings) PrintWarning(warning);
  const std::vector<std::string> complaints = FsckComplaints(flags, report);
  if (flags.json) {
    PrintJson(FsckJson(report, complaints.empty()));
  } else {
    PrintRepairs(report);
    PrintFindings(report);
  }
  return complaints.empty() ? absl::OkStatus() : Error(EIO, absl::StrJoin(complaints, "\n"));
}

}  // namespace

Command FsckCommand() {
  const auto flags = std::make_shared<FsckFlags>();
  return {
      .name = "fsck",
      .summary = "Check the metadata and the chunks, while the cluster is in use",
      .details =
          "It names the files affected, and exits with 1 if the metadata has a fault or a\n"
          "chunk is missing or bad. Without --repair it changes nothing.",
      .example = "millrace fsck --data",
      .parameters = {{"--data", "Have the targets verify every checksum", Switch{&flags->data}},
                     {"--repair", "Mend what can be mended, and accept a restored backup",
                      Switch{&flags->repair}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return RunFsck(*flags, cluster); },
  };
}

}  // namespace millrace::cli
