#include "common/trust/token.h"

#include <openssl/crypto.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"

namespace millrace {
namespace {

constexpr std::string_view kTokenPrefix = "mr1.";
constexpr std::string_view kTokenPurpose = "tokens";

absl::Status MalformedToken() {
  return Error(EACCES, "the token has been cut short or altered: copy its file again");
}

std::string EncodeToken(const proto::Token& token) {
  return absl::StrCat(kTokenPrefix, absl::WebSafeBase64Escape(token.SerializeAsString()));
}

absl::StatusOr<proto::Token> DecodeToken(std::string_view text) {
  if (text.empty()) {
    return Error(EACCES, "the cluster wants a token: use a file from `millrace token create`");
  }
  std::string bytes;
  proto::Token token;
  if (text.size() > kMaxTokenBytes || !absl::ConsumePrefix(&text, kTokenPrefix) ||
      !absl::WebSafeBase64Unescape(text, &bytes) || !token.ParseFromString(bytes)) {
    return MalformedToken();
  }
  return token;
}

absl::StatusOr<Bearer> BearerOf(const proto::Token& token) {
  proto::Claims claims;
  proto::Claims narrowing;
  if (!claims.ParseFromString(token.claims()) || !narrowing.ParseFromString(token.narrowing())) {
    return MalformedToken();
  }
  if (claims.has_user() && narrowing.has_user()) {
    return Error(EACCES, "only a mount's token speaks for other users");
  }
  Bearer bearer{.serial = claims.serial(),
                .expires = claims.expires(),
                .root = claims.root(),
                .narrowed_root = narrowing.root(),
                .read_only = claims.read_only() || narrowing.read_only(),
                .is_administrator = token.claims().empty() && token.narrowing().empty()};
  if (claims.has_user() || narrowing.has_user()) {
    proto::Credentials& user =
        bearer.user.emplace(claims.has_user() ? claims.user() : narrowing.user());
    user.clear_checked();
    user.DiscardUnknownFields();
  }
  return bearer;
}

}  // namespace

std::string MakeToken(const ClusterKey& key, const proto::Claims& claims) {
  proto::Token token;
  token.set_claims(claims.SerializeAsString());
  token.set_tag(HmacSha256(key.SecretFor(kTokenPurpose), token.claims()));
  return EncodeToken(token);
}

absl::StatusOr<std::string> NarrowToken(std::string_view token, const proto::Claims& narrowing) {
  ASSIGN_OR_RETURN(proto::Token narrow, DecodeToken(token));
  if (!narrow.narrowing().empty()) return Error(EACCES, "the token has been narrowed already");
  narrow.set_narrowing(narrowing.SerializeAsString());
  if (!narrow.narrowing().empty()) narrow.set_tag(HmacSha256(narrow.tag(), narrow.narrowing()));
  RETURN_IF_ERROR(BearerOf(narrow).status());
  std::string text = EncodeToken(narrow);
  if (text.size() > kMaxTokenBytes) return Error(E2BIG, "the user is in too many groups");
  return text;
}

absl::StatusOr<Bearer> ReadToken(std::string_view token) {
  ASSIGN_OR_RETURN(const proto::Token decoded, DecodeToken(token));
  return BearerOf(decoded);
}

absl::StatusOr<Bearer> VerifyToken(const ClusterKey& key, std::string_view token) {
  ASSIGN_OR_RETURN(const proto::Token decoded, DecodeToken(token));
  std::string tag = HmacSha256(key.SecretFor(kTokenPurpose), decoded.claims());
  if (!decoded.narrowing().empty()) tag = HmacSha256(tag, decoded.narrowing());
  if (decoded.tag().size() != tag.size() ||
      CRYPTO_memcmp(decoded.tag().data(), tag.data(), tag.size()) != 0) {
    return Error(EACCES, "the token was not made by this cluster");
  }
  return BearerOf(decoded);
}

bool HasExpired(uint64_t expires, int64_t wall_nanos) {
  return expires != 0 && std::cmp_greater_equal(wall_nanos / 1'000'000'000, expires);
}

absl::Status TokenExpired() { return Error(EACCES, "the token has expired: ask for a new one"); }
absl::Status TokenRevoked() { return Error(EACCES, "the token has been revoked"); }
absl::Status TokenIsReadOnly() { return Error(EROFS, "the token is read-only"); }

}  // namespace millrace
