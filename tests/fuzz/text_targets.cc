// What people type and paste.

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/cluster_config.h"
#include "common/erasure_code.h"
#include "common/text.h"
#include "common/trust/token.h"
#include "tests/fuzz/targets.h"

namespace millrace::fuzz {
namespace {

// The input is tried as a token, and as what a token encodes.
bool Token(std::string_view input) {
  static const ClusterKey key = ClusterConfig::New({}).value().Key().value();
  proto::Claims narrowing;
  narrowing.set_read_only(true);
  bool accepted = false;
  for (const std::string& token : {std::string(input), "mr1." + absl::WebSafeBase64Escape(input)}) {
    CHECK(!VerifyToken(key, token).ok()) << "a token has been forged";
    accepted |= ReadToken(token).ok();
    if (const auto narrow = NarrowToken(token, narrowing); narrow.ok()) {
      const Bearer bearer = ReadToken(*narrow).value();
      CHECK(bearer.read_only && !bearer.is_administrator);
    }
  }
  return accepted;
}

std::vector<std::string> TokenSeeds() {
  proto::Claims claims;
  claims.set_serial(1);
  claims.set_root(2);
  claims.mutable_user()->add_groups(3);
  proto::Token token;
  token.set_claims(claims.SerializeAsString());
  token.set_tag(std::string(32, 't'));
  return {token.SerializeAsString(), "mr1." + absl::WebSafeBase64Escape(token.SerializeAsString())};
}

// Sizes, periods, erasure codes and addresses.
bool Value(std::string_view input) {
  for (const char byte : Quote(input)) CHECK(static_cast<uint8_t>(byte) >= ' ');
  const absl::StatusOr<uint64_t> size = ParseSize(input);
  if (size.ok()) CHECK_EQ(ParseSize(absl::StrCat(*size)).value(), *size) << FormatSize(*size);
  const absl::StatusOr<absl::Duration> period = ParseDuration(input);
  if (period.ok())
    CHECK(*period >= absl::ZeroDuration() && !millrace::FormatDuration(*period).empty());
  const absl::StatusOr<ErasureCode> code = ErasureCode::Parse(input);
  if (code.ok()) CHECK(ErasureCode::Parse(code->ToString()).value() == *code);
  const absl::StatusOr<HostPort> address = HostPort::Parse(input);
  if (address.ok()) CHECK_EQ(HostPort::Parse(address->ToString()).value().host, address->host);
  return size.ok() || period.ok() || code.ok() || address.ok();
}

std::vector<std::string> ValueSeeds() {
  return {"10G", "16383PiB", "3kb", "1.5h", "2d", "4+2", "[::1]:7700", "node-1:1"};
}

bool Configuration(std::string_view input) {
  const absl::StatusOr<ClusterConfig> config = ClusterConfig::Parse(input, "f");
  if (config.ok()) CHECK_EQ(ClusterConfig::Parse(config->ToString(), "f").value().id, config->id);
  return config.ok();
}

std::vector<std::string> ConfigurationSeeds() {
  const ClusterConfig config = ClusterConfig::New({{"::1", 7700}}).value();
  return {"cluster = 'c'\r\nmetads = ['a:1'] # A remark.\r\n", config.ToString(),
          config.WithToken(config.TokenToShow()).ToString()};
}

}  // namespace

std::vector<Target> TextTargets() {
  return {{"token", Token, TokenSeeds},
          {"values", Value, ValueSeeds},
          {"configuration", Configuration, ConfigurationSeeds}};
}

}  // namespace millrace::fuzz
