// What the calls of all services share. Inside the driver an error carries an errno, as everywhere
// in Millrace, and becomes the specification's code only in Answer.
#pragma once

#include <grpcpp/support/status.h>

#include <string_view>

#include "absl/status/status.h"
#include "proto/csi.pb.h"

namespace millrace::csi {

namespace v1 = ::csi::v1;

// Logs a failure, with the call's name and its subject. Requests hold secrets, and are never
// logged.
grpc::Status Answer(std::string_view call, std::string_view subject, const absl::Status& outcome);

// EINVAL unless the request has the field.
absl::Status Require(bool is_present, std::string_view field);

// EINVAL if it is incomplete, and ENOTSUP if no volume can be used so.
absl::Status CheckUsage(const v1::Usage& usage);

}  // namespace millrace::csi
