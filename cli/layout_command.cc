#include <bit>
#include <iostream>
#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/client_options.h"
#include "cli/cluster_holding.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/survival.h"
#include "cli/terminal.h"
#include "cli/tree_progress.h"
#include "cli/work_report.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

struct LayoutFlags {
  std::string path;
  bool json = false;
  std::optional<uint32_t> copies;
  std::optional<uint32_t> stripe_width;
  std::optional<uint64_t> chunk_size;
  std::optional<ErasureCode> erasure;
  std::optional<std::string> compress;
  bool apply = false;
};

// The host of each target that can take data.
absl::StatusOr<std::vector<std::string>> FetchHosts(const std::string& path,
                                                    const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterHolding(path, cluster));
  ASSIGN_OR_RETURN(const auto status, FetchClusterStatus(config, absl::Seconds(10)));
  std::vector<std::string> hosts;
  for (const auto& target : status.targets()) {
    if (target.info().up() && target.stage() == proto::STAGE_ACTIVE)
      hosts.push_back(target.info().host());
  }
  return hosts;
}

absl::Status Show(const LayoutFlags& flags, const Layout& layout, const std::string& cluster) {
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, FetchHosts(flags.path, cluster));
  const Survival survival = Survival::Of(layout.copies, layout.data_shards, hosts);
  const bool coded = layout.data_shards != 0;
  const std::string code = ErasureCode{layout.data_shards, layout.copies - 1}.ToString();
  const char* const codec = layout.codec == Codec::kZstd ? "zstd" : "none";
  if (flags.json) {
    PrintJson(
        {{"path", flags.path},
         {"copies", coded ? Json(nullptr) : Json(layout.copies)},
         {"erasure", coded ? Json(code) : Json(nullptr)},
         {"stripe_width", layout.stripe_width},
         {"chunk_size", layout.chunk_size},
         {"compress", codec},
         {"writable", survival.writable},
         {"survives", Json::Object{{"targets", survival.targets}, {"hosts", survival.hosts}}}});
    return absl::OkStatus();
  }
  Table table;
  if (coded) {
    table = {{"Erasure code:", code}, {"Small files:", Count(layout.copies, "copy", "copies")}};
  } else {
    table = {{"Copies:", absl::StrCat(layout.copies)},
             {"Stripe width:", layout.stripe_width == 0 ? "every target, up to 8"
                                                        : absl::StrCat(layout.stripe_width)}};
  }
  table.push_back({"Chunk size:", FormatSize(layout.chunk_size)});
  table.push_back({"Compression:", codec});
  table.push_back({"Survives:", survival.Describe()});
  std::cout << FormatTable(table);
  return absl::OkStatus();
}

absl::Status CheckChange(const LayoutFlags& flags) {
  if (flags.erasure && flags.copies) {
    return UsageError("give either --copies or --erasure, not both");
  }
  if (flags.erasure && flags.stripe_width > 0) {
    return UsageError("a stripe of --erasure K+M is K+M targets wide: leave --stripe-width out");
  }
  if (!flags.copies && !flags.erasure && !flags.stripe_width && !flags.chunk_size &&
      !flags.compress && !flags.apply) {
    return UsageError(
        "say what to change, with --copies, --erasure, --stripe-width, --chunk-size, "
        "--compress or --apply");
  }
  const uint64_t chunk_size = flags.chunk_size.value_or(kDefaultChunkSize);
  if (!std::has_single_bit(chunk_size) || chunk_size < kMinChunkSize ||
      chunk_size > kMaxChunkSize) {
    return UsageError(absl::StrCat("--chunk-size must be a power of two from ",
                                   FormatSize(kMinChunkSize), " to ", FormatSize(kMaxChunkSize)));
  }
  return absl::OkStatus();
}

absl::Status Get(const LayoutFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const FileInfo info, found.client.Stat(found.path));
  return Show(flags, info.layout, cluster);
}

absl::StatusOr<Layout> Changed(Layout layout, const LayoutFlags& flags) {
  if (flags.copies) {
    layout.copies = *flags.copies;
    layout.data_shards = 0;
  } else if (flags.erasure) {
    layout.copies = flags.erasure->parity_shards + 1;
    layout.data_shards = flags.erasure->data_shards;
    layout.stripe_width = 0;
  }
  layout.stripe_width = flags.stripe_width.value_or(layout.stripe_width);
  layout.chunk_size = flags.chunk_size.value_or(layout.chunk_size);
  if (flags.compress) layout.codec = flags.compress == "zstd" ? Codec::kZstd : Codec::kNone;
  if (layout.data_shards == 0 || layout.stripe_width == 0) return layout;
  return Error(EINVAL, Quote(flags.path) +
                           " has an erasure code, which fixes the width of its "
                           "stripes: give --copies too, or another --erasure");
}

absl::Status OrderConversion(const ClientAndPath& found, const Layout& layout) {
  TreeProgress progress("Setting the layout");
  return found.client.ApplyLayout(found.path, layout, progress.Callback());
}

absl::Status AwaitConversion(const std::string& path, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterHolding(path, cluster));
  admin::Administrator metad(config);
  const auto is_done = [](const proto::ClusterStatus& status) {
    return !status.work().surveying() && status.work().convert_blobs() == 0;
  };
  StatusLine line;
  return WithContext(admin::AwaitWork(metad, is_done, ShowWorkOn(line)),
                     "the layout is set, and stored data will be converted when that is possible");
}

absl::Status Set(const LayoutFlags& flags, const std::string& cluster) {
  RETURN_IF_ERROR(CheckChange(flags));
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const FileInfo info, found.client.Stat(found.path));
  ASSIGN_OR_RETURN(const Layout layout, Changed(info.layout, flags));
  RETURN_IF_ERROR(found.client.SetLayout(found.path, layout));
  if (flags.apply) {
    RETURN_IF_ERROR(OrderConversion(found, layout));
    RETURN_IF_ERROR(AwaitConversion(flags.path, cluster));
  }
  return Show(flags, layout, cluster);
}

Command GetCommand() {
  const auto flags = std::make_shared<LayoutFlags>();
  return {
      .name = "get",
      .summary = "Show a layout, and what losses it survives",
      .example = "millrace layout get /mnt/data/checkpoints",
      .parameters = {{"PATH", "A file or a directory", Required{&flags->path}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return Get(*flags, cluster); },
  };
}

Command SetCommand() {
  const auto flags = std::make_shared<LayoutFlags>();
  return {
      .name = "set",
      .summary = "Change a layout",
      .details =
          "New files and directories inherit their parent's layout. Settings that are not\n"
          "given stay as they are, and without --apply so does data that is already stored.\n"
          "Once --apply is waiting for the targets, Ctrl-C leaves them to finish.",
      .example =
          "millrace layout set millrace:///checkpoints --copies 3 --chunk-size 4M\n"
          "millrace layout set millrace:///datasets --erasure 4+2 --apply",
      .parameters =
          {
              {"PATH", "A file or a directory", Required{&flags->path}},
              {"--copies N", "Copies of each chunk", Number{&flags->copies, 1, kMaxCopies}},
              {"--erasure K+M", "K data and M parity shards, instead of copies",
               Erasure{&flags->erasure}},
              {"--stripe-width N", "How many targets take turns; 0 means all, up to 8",
               Number{&flags->stripe_width, 0, kMaxStripeWidth}},
              {"--chunk-size SIZE", "A power of two from 64K to 4M", Size{&flags->chunk_size}},
              {"--compress CODEC", "zstd or none", Text{&flags->compress, {"zstd", "none"}}},
              {"--apply", "Give all under PATH this layout, and convert its data",
               Switch{&flags->apply}},
              {"--json", "Print JSON", Switch{&flags->json}},
          },
      .run = [flags](const std::string& cluster) { return Set(*flags, cluster); },
  };
}

}  // namespace

Command LayoutCommand() {
  return {
      .name = "layout",
      .summary = "Show or change how data is striped, protected and compressed",
      .example =
          "millrace layout set /mnt/data/scratch --copies 1\nmillrace layout get /mnt/data/scratch",
      .subcommands = {GetCommand(), SetCommand()},
  };
}

}  // namespace millrace::cli
