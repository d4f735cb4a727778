#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "client/admin/secret_output.h"
#include "common/cluster_config.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr uint16_t kDefaultMetadPort = 7700;

struct InitFlags {
  std::vector<std::string> metads;
  std::vector<std::string> etcd;
  std::optional<std::string> etcd_ca;
  std::optional<std::string> etcd_certificate;
  std::optional<std::string> etcd_key;
};

absl::StatusOr<HostPort> ParseMetadAddress(const std::string& typed) {
  std::string text = typed;
  if (std::ranges::count(text, ':') > 1 && !text.starts_with('[')) text = "[" + text + "]";
  if (text.ends_with(']') || text.find(':') == std::string::npos) {
    absl::StrAppend(&text, ":", kDefaultMetadPort);
  }
  absl::StatusOr<HostPort> address = HostPort::Parse(text);
  if (!address.ok() || address->port == 0) {
    return UsageError("--metad takes HOST or HOST:PORT, as in 10.0.0.1:7700, not " + Quote(typed));
  }
  if (address->host == "0.0.0.0" || address->host == "::") {
    return UsageError("--metad needs the one address by which other nodes reach metad's");
  }
  return address;
}

absl::StatusOr<EtcdConfig> EtcdOf(const InitFlags& flags) {
  EtcdConfig etcd{.urls = flags.etcd,
                  .ca_file = flags.etcd_ca.value_or(""),
                  .certificate_file = flags.etcd_certificate.value_or(""),
                  .key_file = flags.etcd_key.value_or("")};
  if (const absl::Status sound = etcd.Check(); !sound.ok()) {
    return UsageError(absl::StrCat("--etcd: ", sound.message()));
  }
  for (const std::string& file : {etcd.ca_file, etcd.certificate_file, etcd.key_file}) {
    if (file.empty() || file.starts_with('/')) continue;
    return UsageError("give the whole path that metad's nodes have for " + Quote(file));
  }
  if (flags.metads.size() > 1 && etcd.urls.empty()) {
    return UsageError("several metads need etcd: name its members with --etcd");
  }
  return etcd;
}

absl::Status InitCluster(const InitFlags& flags) {
  if (flags.metads.empty()) return UsageError("say where metad is to run, with --metad HOST");
  std::vector<HostPort> metads;
  for (const std::string& typed : flags.metads) {
    ASSIGN_OR_RETURN(const HostPort metad, ParseMetadAddress(typed));
    if (std::ranges::count(metads, metad.ToString(), &HostPort::ToString) != 0) {
      return UsageError("--metad names " + Quote(metad.ToString()) + " twice");
    }
    metads.push_back(metad);
  }
  ASSIGN_OR_RETURN(ClusterConfig config, ClusterConfig::New(std::move(metads)));
  ASSIGN_OR_RETURN(config.etcd, EtcdOf(flags));
  if (std::ranges::any_of(flags.etcd, [](const auto& url) { return url.starts_with("http:"); })) {
    PrintWarning("without TLS, whoever reaches etcd can read and change all metadata");
  }
  admin::PrintSecret(
      "# A Millrace cluster, with its key. Keep this file secret, and keep a copy: the data "
      "cannot\n"
      "# be served without it. Clients get files of their own from `millrace token create`.\n" +
      config.ToString());
  return absl::OkStatus();
}

}  // namespace

Command InitCommand() {
  const auto flags = std::make_shared<InitFlags>();
  return {
      .name = "init",
      .summary = "Print a new cluster's file, with its key",
      .details = "It starts nothing. Give the file to `millrace join` on each storage node.",
      .example =
          "millrace init --metad 10.0.0.1 >cluster.toml\n"
          "millrace init --metad a,b,c --etcd https://a:2379,https://b:2379,https://c:2379",
      .parameters =
          {{"--metad HOST",
            "Where metad is to run: HOST, or HOST:PORT (default: 7700). Name several for failover",
            Words{&flags->metads}},
           {"--etcd URL", "The members of the etcd that several metads share", Words{&flags->etcd}},
           {"--etcd-ca FILE", "On metad's nodes: who has signed etcd's certificate",
            Text{&flags->etcd_ca}},
           {"--etcd-certificate FILE", "On metad's nodes: the certificate to show etcd",
            Text{&flags->etcd_certificate}},
           {"--etcd-key FILE", "On metad's nodes: its key", Text{&flags->etcd_key}}},
      .run = [flags](const std::string&) { return InitCluster(*flags); },
  };
}

}  // namespace millrace::cli
