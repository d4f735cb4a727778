#include <unistd.h>

#include <iostream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "cli/client_options.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "cli/users.h"
#include "client/admin/administrator.h"
#include "client/admin/secret_output.h"
#include "client/admin/tokens.h"
#include "client/path_walk.h"
#include "common/text.h"
#include "common/trust/token.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

struct TokenFlags {
  std::optional<std::string> name;
  std::optional<std::string> user;
  std::optional<std::string> path;
  bool read_only = false;
  bool mount = false;
  std::optional<absl::Duration> expires;
  std::string revoked_name;
  bool json = false;
};

// The token follows the directory, wherever that is moved.
absl::Status ConfineTo(const std::string& path, const std::string& cluster,
                       proto::TokenRecord& record) {
  const std::string_view inside = absl::StripPrefix(path, client::kScheme);
  if (!inside.starts_with('/'))
    return UsageError("--path is a path in the cluster, as in /teams/a");
  ASSIGN_OR_RETURN(const Client client, Client::Connect(OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const FileInfo info, client.Stat(inside));
  if (!S_ISDIR(info.mode) || info.inode > kMaxLocalId) {
    return Error(ENOTDIR, Quote(path) + " is not a directory, or lies in a snapshot");
  }
  record.mutable_claims()->set_root(info.inode);
  record.set_path(inside);
  return absl::OkStatus();
}

absl::StatusOr<proto::TokenRecord> DescribeToken(const TokenFlags& flags,
                                                 const std::string& cluster) {
  std::random_device entropy;
  proto::TokenRecord record;
  proto::Claims& claims = *record.mutable_claims();
  claims.set_serial(std::uniform_int_distribution<uint64_t>(1)(entropy));
  claims.set_read_only(flags.read_only);
  record.set_name(flags.name.value_or(absl::StrFormat("token-%08x", claims.serial() >> 32)));
  if (flags.expires) {
    claims.set_expires(absl::ToUnixSeconds(absl::Now() + *flags.expires + absl::Seconds(1)));
  }
  if (!flags.mount) {
    record.set_user(flags.user.value_or(absl::StrCat(geteuid())));
    ASSIGN_OR_RETURN(*claims.mutable_user(), FindUser(record.user()));
  }
  if (flags.path) RETURN_IF_ERROR(ConfineTo(*flags.path, cluster, record));
  return record;
}

absl::Status CreateToken(const TokenFlags& flags, const std::string& cluster) {
  if (flags.mount && flags.user) {
    return UsageError("a token for a mount speaks for every user: leave --user out");
  }
  if (flags.name && Printable(*flags.name) != *flags.name) {
    return UsageError("a token's name must be printable, and not " + Quote(*flags.name));
  }
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  RETURN_IF_ERROR(config.Key().status());
  ASSIGN_OR_RETURN(const proto::TokenRecord record, DescribeToken(flags, cluster));
  ASSIGN_OR_RETURN(const std::string token, admin::IssueToken(config, record));
  admin::PrintSecret(absl::StrCat("# The token ", Quote(record.name()),
                                  ". Keep this file secret.\n",
                                  config.WithToken(token).ToString()));
  return absl::OkStatus();
}

std::string TokenState(const proto::TokenRecord& token) {
  if (token.revoked()) return "revoked";
  return HasExpired(token.claims().expires(), absl::GetCurrentTimeNanos()) ? "expired" : "valid";
}

std::string TokenTime(uint64_t seconds) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                          absl::FromUnixSeconds(static_cast<int64_t>(seconds)),
                          absl::UTCTimeZone());
}

absl::Status ListTokens(const TokenFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  proto::AdminRequest request;
  request.mutable_list_tokens();
  ASSIGN_OR_RETURN(const proto::AdminReply reply, admin::Administrator(config).Ask(request));
  Json::Array items;
  Table rows = {{"NAME", "STATE", "USER", "PATH", "ACCESS", "EXPIRES"}};
  for (const proto::TokenRecord& token : reply.tokens()) {
    const proto::Claims& claims = token.claims();
    const std::string path = token.path().empty() ? "/" : token.path();
    const bool lasts = claims.expires() == 0;
    rows.push_back({token.name(), TokenState(token), claims.has_user() ? token.user() : "(all)",
                    path, claims.read_only() ? "read" : "write",
                    lasts ? "never" : TokenTime(claims.expires())});
    items.emplace_back(
        Json::Object{{"name", token.name()},
                     {"state", TokenState(token)},
                     {"user", claims.has_user() ? Json(token.user()) : Json(nullptr)},
                     {"mount", !claims.has_user()},
                     {"path", path},
                     {"read_only", claims.read_only()},
                     {"created", TokenTime(token.created())},
                     {"expires", lasts ? Json(nullptr) : Json(TokenTime(claims.expires()))}});
  }
  if (flags.json) {
    PrintJson({{"tokens", items}});
  } else {
    std::cout << (items.empty() ? "There are no tokens.\n" : FormatTable(rows));
  }
  return absl::OkStatus();
}

absl::Status RevokeToken(const TokenFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  if (Printable(flags.revoked_name) != flags.revoked_name) {
    return Error(ENOENT, "there is no token named " + Quote(flags.revoked_name));
  }
  RETURN_IF_ERROR(admin::RevokeToken(config, flags.revoked_name));
  std::cout << "Revoked " << flags.revoked_name << ".\n";
  return absl::OkStatus();
}

}  // namespace

Command TokenCommand() {
  const auto flags = std::make_shared<TokenFlags>();
  const Command create = {
      .name = "create",
      .summary = "Make a token, and print a client configuration file that has it",
      .details = "Paths keep their full names under --path. The token cannot be printed again.",
      .example =
          "millrace token create --name gpu-nodes --mount >client.toml\n"
          "millrace token create --user alice --path /teams/vision --expires 30d >alice.toml",
      .parameters =
          {
              {"--name N", "What to call it in `list` and `revoke`", Text{&flags->name}},
              {"--user U", "Whom it acts as: a name, or UID:GID[,GID...] (default: you)",
               Text{&flags->user}},
              {"--path P", "Confine it to this directory of the cluster", Text{&flags->path}},
              {"--read-only", "It can change nothing", Switch{&flags->read_only}},
              {"--mount", "It speaks for every user, for a machine whose root you trust",
               Switch{&flags->mount}},
              {"--expires T", "After how long it ends, such as 12h or 30d (default: never)",
               Period{&flags->expires}},
          },
      .run = [flags](const std::string& cluster) { return CreateToken(*flags, cluster); },
  };
  const Command list = {
      .name = "list",
      .summary = "Show the tokens",
      .example = "millrace token list",
      .parameters = {{"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return ListTokens(*flags, cluster); },
  };
  const Command revoke = {
      .name = "revoke",
      .summary = "End a token, and all that mounts have handed out from it",
      .details = "Its clients are cut off within seconds.",
      .example = "millrace token revoke gpu-nodes",
      .parameters = {{"N", "Its name", Required{&flags->revoked_name}}},
      .run = [flags](const std::string& cluster) { return RevokeToken(*flags, cluster); },
  };
  return {
      .name = "token",
      .summary = "Let clients in, and shut them out",
      .details = "These need the cluster's own file, which has the key.",
      .example = "millrace token create --name gpu-nodes --mount >client.toml",
      .subcommands = {create, list, revoke},
  };
}

}  // namespace millrace::cli
