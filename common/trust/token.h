// Tokens: what a client shows metad. proto/tokens.proto has their form.
//
// They are macaroons with room for one caveat. Whoever has a token can *narrow* it without the key,
// and so a mount serves each local user a token of their own. Nobody can widen one again, since its
// tag has replaced the original's.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/trust/keys.h"
#include "proto/tokens.pb.h"

namespace millrace {

inline constexpr size_t kMaxTokenBytes = 8192;

// The holder of a token. By default, one who may do everything.
struct Bearer {
  uint64_t serial = 0;
  uint64_t expires = 0;
  std::optional<proto::Credentials> user;  // If empty, it speaks for every user.
  uint64_t root = 0;                       // It is confined to what lies under both of these.
  uint64_t narrowed_root = 0;
  bool read_only = false;
  bool is_administrator = true;
};

std::string MakeToken(const ClusterKey& key, const proto::Claims& claims);

// EACCES if it has been narrowed already, or is for one user and `narrowing` names any.
absl::StatusOr<std::string> NarrowToken(std::string_view token, const proto::Claims& narrowing);

// What a token says, true or not. EACCES if it is malformed.
absl::StatusOr<Bearer> ReadToken(std::string_view token);
// EACCES unless it was made with this key. Whether it is still in force is another matter.
absl::StatusOr<Bearer> VerifyToken(const ClusterKey& key, std::string_view token);

// `wall_nanos` is the time since 1970.
bool HasExpired(uint64_t expires, int64_t wall_nanos);
absl::Status TokenExpired();  // These are EACCES.
absl::Status TokenRevoked();
absl::Status TokenIsReadOnly();  // EROFS.

}  // namespace millrace
