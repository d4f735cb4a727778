// Users, as an administrator names them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/types.pb.h"

namespace millrace::cli {

// A name or a number that this machine knows, with all of its groups, or UID:GID[,GID...].
absl::StatusOr<proto::Credentials> FindUser(const std::string& text);

}  // namespace millrace::cli
