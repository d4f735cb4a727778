#include "cli/local/cluster_record.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/local/local_etcd.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/toml_file.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;
constexpr uint32_t kDefaultTargets = 3;
constexpr uint32_t kDefaultCopies = 2;

void GrowTo(uint32_t metads, uint32_t targets, ClusterRecord& record) {
  for (uint32_t i = record.metads(); i < metads; ++i) {
    record.daemons.insert(record.daemons.begin() + i, {.name = absl::StrCat("metad-", i)});
  }
  for (uint32_t i = record.targets(); i < targets; ++i) {
    record.daemons.push_back({.name = absl::StrCat("stored-", i)});
  }
}

std::string PortKey(const ClusterRecord::Daemon& daemon) { return "port-" + daemon.name; }
std::string MetricsKey(const ClusterRecord::Daemon& daemon) { return "metrics-" + daemon.name; }

absl::StatusOr<int64_t> GetNumber(const TomlFile& file, const std::string& key, int64_t min,
                                  int64_t max) {
  ASSIGN_OR_RETURN(const int64_t number, file.Get<int64_t>(key));
  if (number >= min && number <= max) return number;
  return file.Invalid(key, absl::StrCat("must be from ", min, " to ", max));
}

absl::Status CheckNetwork(const ClusterRecord& record) {
  const HostPort address{.host = record.listen, .port = 1};
  const absl::StatusOr<HostPort> parsed = HostPort::Parse(address.ToString());
  const bool has_port = std::ranges::count(record.listen, ':') == 1;
  if (!parsed.ok() || has_port) {
    return UsageError("--listen takes a host name or an IP address with no port, not " +
                      Quote(record.listen));
  }
  if (record.listen == "0.0.0.0" || record.listen == "::") {
    return UsageError("--listen needs the one address by which clients reach this machine");
  }
  return absl::OkStatus();
}

uint32_t ShardsOf(const ErasureCode& code) { return code.data_shards + code.parity_shards; }

// The flag that asks for copies or for a code.
std::string RedundancyFlag(const ClusterWishes& wishes) {
  return wishes.erasure ? "--erasure " + wishes.erasure->ToString()
                        : absl::StrCat("--copies ", wishes.copies.value_or(0));
}

absl::Status CheckEnoughTargets(const ClusterWishes& wishes, uint32_t targets) {
  const uint32_t needed = wishes.erasure ? ShardsOf(*wishes.erasure) : wishes.copies.value_or(0);
  if (needed <= targets) return absl::OkStatus();
  return UsageError(absl::StrCat("each ", wishes.erasure ? "shard" : "copy",
                                 " needs a target of its own, so ", RedundancyFlag(wishes),
                                 " needs --targets ", needed, " or more"));
}

absl::Status CheckSameRedundancy(const ClusterWishes& wishes, const ClusterRecord& record) {
  if (!wishes.copies && !wishes.erasure) return absl::OkStatus();
  if (wishes.erasure == record.erasure && wishes.copies.value_or(record.copies) == record.copies) {
    return absl::OkStatus();
  }
  const std::string made = record.erasure ? "the erasure code " + record.erasure->ToString()
                                          : Count(record.copies, "copy", "copies");
  return Error(ENOTSUP, absl::StrCat("this cluster was made with ", made, ". Leave ",
                                     wishes.erasure ? "--erasure" : "--copies",
                                     " out, and change that for new files with "
                                     "`millrace layout set millrace:/// ",
                                     RedundancyFlag(wishes), "`"));
}

// The settings that a file may lack.
absl::Status LoadOptional(const TomlFile& file, ClusterRecord& record) {
  if (file.Has("key")) {
    ASSIGN_OR_RETURN(record.cluster.key, file.Get<std::string>("key"));
    ASSIGN_OR_RETURN(record.cluster.certificate, file.Get<std::string>("certificate"));
  }
  if (file.Has("erasure")) {
    ASSIGN_OR_RETURN(const std::string text, file.Get<std::string>("erasure"));
    const absl::StatusOr<ErasureCode> code = ErasureCode::Parse(text);
    if (!code.ok()) return file.Invalid("erasure", "must be K+M");
    record.erasure = *code;
  }
  if (file.Has("repair-delay-ms")) {
    ASSIGN_OR_RETURN(const int64_t delay, GetNumber(file, "repair-delay-ms", 0, INT64_MAX));
    record.repair_delay = absl::Milliseconds(delay);
  }
  return absl::OkStatus();
}

absl::Status WriteIfChanged(const fs::path& path, const std::string& text, mode_t mode) {
  return ReadSmallFile(path).value_or("") == text ? absl::OkStatus()
                                                  : ReplaceFile(path, text, mode);
}

}  // namespace

absl::StatusOr<ClusterRecord> ClusterRecord::New(const ClusterWishes& wishes) {
  ClusterRecord record;
  record.cluster.id = NewRandomId();
  if (!wishes.insecure) {
    ASSIGN_OR_RETURN(record.cluster, ClusterConfig::New({}));
  }
  record.erasure = wishes.erasure;
  GrowTo(/*metads=*/1,
         wishes.targets.value_or(wishes.erasure ? ShardsOf(*wishes.erasure) : kDefaultTargets),
         record);
  record.copies = wishes.copies.value_or(std::min(kDefaultCopies, record.targets()));
  return record.With(wishes);
}

absl::StatusOr<ClusterRecord> ClusterRecord::With(const ClusterWishes& wishes) const {
  const uint32_t new_targets = wishes.targets.value_or(targets());
  RETURN_IF_ERROR(CheckEnoughTargets(wishes, new_targets));
  if (new_targets < targets()) {
    return Error(ENOTSUP, absl::StrCat("this cluster has ", targets(),
                                       " targets, and none can be taken away, since it may hold "
                                       "data. Leave --targets out"));
  }
  const uint32_t new_metads = wishes.metads.value_or(metads());
  if (new_metads < metads()) {
    return Error(ENOTSUP, absl::StrCat("this cluster has ", metads(),
                                       " metads, and `up` takes none away. Leave --metads out"));
  }
  RETURN_IF_ERROR(CheckSameRedundancy(wishes, *this));
  if (wishes.insecure && !is_insecure()) {
    return Error(ENOTSUP, "this cluster has a key, and cannot do without: leave --insecure out");
  }
  if (wishes.capacity_bytes > kMaxFileSize) return UsageError("--capacity is too large");
  ClusterRecord record = *this;
  GrowTo(new_metads, new_targets, record);
  record.capacity_bytes = wishes.capacity_bytes.value_or(capacity_bytes);
  if (wishes.repair_delay)
    record.repair_delay = absl::Ceil(*wishes.repair_delay, absl::Milliseconds(1));
  record.provider = wishes.provider.value_or(provider);
  record.listen = wishes.listen.value_or(listen);
  RETURN_IF_ERROR(CheckNetwork(record));
  return record;
}

absl::StatusOr<ClusterRecord> ClusterRecord::Load(const fs::path& directory) {
  const fs::path path = directory / kFileName;
  ASSIGN_OR_RETURN(const TomlFile file, TomlFile::Load(path));
  ASSIGN_OR_RETURN(const int64_t format, file.Get<int64_t>("format"));
  if (format > kFormat) {
    return Error(ENOTSUP, absl::StrCat(Quote(path.native()), " has format ", format,
                                       ", which is newer than this program's ", kFormat,
                                       ": upgrade Millrace"));
  }
  ClusterRecord record;
  ASSIGN_OR_RETURN(record.cluster.id, file.Get<std::string>("cluster"));
  ASSIGN_OR_RETURN(record.copies, GetNumber(file, "copies", 1, kMaxCopies));
  ASSIGN_OR_RETURN(record.capacity_bytes, GetNumber(file, "capacity", 0, INT64_MAX));
  ASSIGN_OR_RETURN(record.provider, file.Get<std::string>("provider"));
  ASSIGN_OR_RETURN(record.listen, file.Get<std::string>("listen"));
  ASSIGN_OR_RETURN(const int64_t targets, GetNumber(file, "targets", 1, kMaxLocalTargets));
  ASSIGN_OR_RETURN(const auto formatted, file.Get<std::vector<std::string>>("formatted"));
  RETURN_IF_ERROR(LoadOptional(file, record));
  int64_t metads = 1;
  if (file.Has("metads")) {
    ASSIGN_OR_RETURN(metads, GetNumber(file, "metads", 1, kMaxLocalMetads));
  }
  GrowTo(metads, targets, record);
  for (Daemon& daemon : record.daemons) {
    ASSIGN_OR_RETURN(daemon.port, GetNumber(file, PortKey(daemon), 1, UINT16_MAX));
    if (file.Has(MetricsKey(daemon))) {
      ASSIGN_OR_RETURN(daemon.metrics_port, GetNumber(file, MetricsKey(daemon), 0, UINT16_MAX));
    }
    daemon.formatted = std::ranges::find(formatted, daemon.name) != formatted.end();
  }
  return record;
}

absl::Status ClusterRecord::Save(const fs::path& directory) const {
  TomlFile file;
  file.Set("format", kFormat);
  file.Set("cluster", cluster.id);
  file.Set("copies", int64_t{copies});
  if (erasure) file.Set("erasure", erasure->ToString());
  if (repair_delay) file.Set("repair-delay-ms", absl::ToInt64Milliseconds(*repair_delay));
  file.Set("capacity", static_cast<int64_t>(capacity_bytes));
  file.Set("provider", provider);
  file.Set("listen", listen);
  if (!is_insecure()) {
    file.Set("key", cluster.key);
    file.Set("certificate", cluster.certificate);
  }
  file.Set("metads", int64_t{metads()});
  file.Set("targets", int64_t{targets()});
  std::vector<std::string> formatted;
  for (const Daemon& daemon : daemons) {
    file.Set(PortKey(daemon), int64_t{daemon.port});
    file.Set(MetricsKey(daemon), int64_t{daemon.metrics_port});
    if (daemon.formatted) formatted.push_back(daemon.name);
  }
  file.Set("formatted", std::move(formatted));
  const mode_t mode = is_insecure() ? 0644 : 0600;
  RETURN_IF_ERROR(WriteIfChanged(directory / kFileName, file.ToString(), mode));
  return WriteIfChanged(directory / ClusterConfig::kFileName, Config().ToString(), mode);
}

ClusterConfig ClusterRecord::Config() const {
  ClusterConfig config = cluster;
  for (const Daemon& daemon : daemons) {
    if (daemon.is_metad()) config.metads.push_back({.host = listen, .port = daemon.port});
  }
  if (has_etcd()) config.etcd.urls = {LocalEtcdUrl()};
  return config;
}

}  // namespace millrace::cli
