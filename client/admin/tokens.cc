#include "client/admin/tokens.h"

#include <utility>

#include "client/admin/administrator.h"
#include "common/error.h"
#include "common/trust/token.h"

namespace millrace::admin {

absl::StatusOr<std::string> IssueToken(const ClusterConfig& cluster, proto::TokenRecord record) {
  ASSIGN_OR_RETURN(const ClusterKey key, cluster.Key());
  std::string token = MakeToken(key, record.claims());
  if (token.size() > kMaxTokenBytes) return Error(E2BIG, "the user is in too many groups");
  proto::AdminRequest request;
  *request.mutable_add_token() = std::move(record);
  RETURN_IF_ERROR(Administrator(cluster).Ask(std::move(request)).status());
  return token;
}

absl::Status RevokeToken(const ClusterConfig& cluster, std::string_view name) {
  proto::AdminRequest request;
  request.set_revoke_token(name);
  return Administrator(cluster).Ask(std::move(request)).status();
}

}  // namespace millrace::admin
