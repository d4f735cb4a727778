// What a token lets a call do, and the grants that its response carries.
#pragma once

#include "metad/calls/call.h"

namespace millrace::metad {

// EROFS if the token is read-only and the call would change something, and EACCES if the call names
// an inode that is out of reach. `Import`, `Repack` and `FindSparsePacks` check theirs one by one.
absl::Status Authorize(Call& call, const proto::Request& request);

// Gives each extent and each allocation of the response its grant.
void AddGrants(const Signer& signer, proto::Response& response);

}  // namespace millrace::metad
