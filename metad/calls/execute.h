// Carries out a request: the part that all calls share.
//
//  1. A request that has already taken effect gets its stored outcome.
//  2. The call is authorized and runs in a transaction, which locks what it reads.
//  3. The leases on what it would change are marked. If others hold them, the transaction is
//     dropped, and the request starts again from 1 when the recalls are settled.
//  4. The transaction commits, together with the response.
//  5. Extents and leases are added to the response, with the inodes still locked.
#pragma once

#include <optional>

#include "metad/calls/call.h"
#include "metad/clients/registration.h"

namespace millrace::metad {

// Never waits. No response means that `change` must be awaited first.
std::optional<proto::Response> Execute(const Tables& tables, Registration& client, Reach& reach,
                                       const Outbox& stream, const proto::Request& request,
                                       LeaseTable::Change& change);

// Marks the leases on what the transaction changes, and returns whether it may commit now.
bool MarkLeases(const Transaction& transaction, LeaseTable::Change& change);

// Whether a successful response must wait until the store is durable.
bool NeedsSync(const proto::Request& request);

proto::Response Failure(uint64_t sequence, const absl::Status& error);

}  // namespace millrace::metad
