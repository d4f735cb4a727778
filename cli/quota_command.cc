#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/client_options.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/text.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

struct QuotaFlags {
  std::string path;
  bool json = false;
  std::optional<std::string> bytes;
  std::optional<std::string> files;
};

absl::StatusOr<QuotaChange> ParseQuotaChange(const QuotaFlags& flags) {
  if (!flags.bytes && !flags.files)
    return UsageError("say what to change, with --bytes or --files");
  QuotaChange change;
  if (flags.bytes) {
    const absl::StatusOr<uint64_t> size = *flags.bytes == "none" ? 0 : ParseSize(*flags.bytes);
    if (!size.ok()) return UsageError(absl::StrCat("--bytes: ", size.status().message()));
    change.bytes = *size;
  }
  if (flags.files) {
    uint64_t files = 0;
    if (*flags.files != "none" && !absl::SimpleAtoi(*flags.files, &files)) {
      return UsageError(absl::StrCat("--files: ", Quote(*flags.files),
                                     " is not a number of files, such as 1000000, or none"));
    }
    change.files = files;
  }
  return change;
}

std::string DescribeUse(uint64_t used, std::optional<uint64_t> limit,
                        std::string (*format)(uint64_t)) {
  if (!limit) return format(used) + " (no limit)";
  const auto percent = static_cast<uint64_t>(100.0L * used / *limit);
  return absl::StrCat(format(used), " of ", format(*limit), " (", percent, "%)");
}

void ShowQuota(const QuotaFlags& flags, const Quota& quota) {
  if (!flags.json) {
    std::cout << FormatTable(
        {{"Bytes:", DescribeUse(quota.used_bytes, quota.limit_bytes, FormatSize)},
         {"Files:", DescribeUse(quota.used_files, quota.limit_files, WithCommas)}});
    return;
  }
  const auto or_null = [](std::optional<uint64_t> limit) {
    return limit ? Json(*limit) : Json(nullptr);
  };
  PrintJson({{"path", flags.path},
             {"used_bytes", quota.used_bytes},
             {"used_files", quota.used_files},
             {"limit_bytes", or_null(quota.limit_bytes)},
             {"limit_files", or_null(quota.limit_files)}});
}

absl::Status RunQuotaGet(const QuotaFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const Quota quota, found.client.GetQuota(found.path));
  ShowQuota(flags, quota);
  return absl::OkStatus();
}

absl::Status RunQuotaSet(const QuotaFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const QuotaChange change, ParseQuotaChange(flags));
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const Quota quota, found.client.SetQuota(found.path, change));
  ShowQuota(flags, quota);
  if (quota.used_bytes > quota.limit_bytes.value_or(UINT64_MAX) ||
      quota.used_files > quota.limit_files.value_or(UINT64_MAX)) {
    PrintWarning("the tree is already beyond its quota. Nothing is deleted, but it cannot grow");
  }
  return absl::OkStatus();
}

Command QuotaGetCommand() {
  const auto flags = std::make_shared<QuotaFlags>();
  return {
      .name = "get",
      .summary = "Show how much a directory's tree holds, and its limits",
      .details = "It answers at once for any directory, with or without a quota.",
      .example = "millrace quota get /mnt/data/teams/vision",
      .parameters = {{"PATH", "A directory", Required{&flags->path}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return RunQuotaGet(*flags, cluster); },
  };
}

Command QuotaSetCommand() {
  const auto flags = std::make_shared<QuotaFlags>();
  return {
      .name = "set",
      .summary = "Limit a directory's tree",
      .details =
          "A limit that is not given stays as it is, and none or 0 removes one. It takes the\n"
          "administrator, root, or the owner of the directory above.",
      .example =
          "millrace quota set millrace:///teams/vision --bytes 10T --files 50000000\n"
          "millrace quota set millrace:///teams/vision --files none",
      .parameters = {{"PATH", "A directory", Required{&flags->path}},
                     {"--bytes SIZE", "The files' contents, without holes or redundancy",
                      Text{&flags->bytes}},
                     {"--files N", "Files, directories and links", Text{&flags->files}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return RunQuotaSet(*flags, cluster); },
  };
}

}  // namespace

Command QuotaCommand() {
  return {
      .name = "quota",
      .summary = "Show or limit how much a tree holds",
      .example =
          "millrace quota set /mnt/data/scratch --bytes 1T\nmillrace quota get /mnt/data/scratch",
      .subcommands = {QuotaGetCommand(), QuotaSetCommand()},
  };
}

}  // namespace millrace::cli
