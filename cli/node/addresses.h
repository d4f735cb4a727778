// Where a node's daemons listen.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/host_port.h"

namespace millrace::cli {

// `interface` is the name of one of this machine's, or an IP address already.
absl::StatusOr<std::string> AddressOfInterface(const std::string& interface);

// An RDMA card's address, or else the one from which this machine reaches `metad`.
absl::StatusOr<std::string> DefaultDataAddress(const HostPort& metad);

// Whether a name that other machines use means loopback here, as Debian has it for a host's own.
bool MeansLoopbackOnlyHere(const HostPort& address);

}  // namespace millrace::cli
