#include "csi/calls.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::csi {
namespace {

grpc::StatusCode CodeFor(int error) {
  switch (error) {
    case EINVAL:
      return grpc::INVALID_ARGUMENT;
    case ENOENT:
      return grpc::NOT_FOUND;
    case EEXIST:
      return grpc::ALREADY_EXISTS;
    case ERANGE:
      return grpc::OUT_OF_RANGE;
    case EALREADY:
      return grpc::ABORTED;
    case EBUSY:
    case ENOTSUP:
      return grpc::FAILED_PRECONDITION;
    case ENOSPC:
    case EDQUOT:
      return grpc::RESOURCE_EXHAUSTED;
    case EACCES:
      return grpc::PERMISSION_DENIED;
    // The call may have taken effect, and this code has the caller find out.
    case EIO:
    case EHOSTUNREACH:
    case ETIMEDOUT:
      return grpc::UNAVAILABLE;
    default:
      return grpc::INTERNAL;
  }
}

}  // namespace

grpc::Status Answer(std::string_view call, std::string_view subject, const absl::Status& outcome) {
  if (outcome.ok()) return grpc::Status::OK;
  spdlog::warn("{} {}: {}", call, Quote(subject), outcome.message());
  return {CodeFor(ErrnoOf(outcome)), std::string(outcome.message())};
}

absl::Status Require(bool is_present, std::string_view field) {
  return is_present ? absl::OkStatus() : Error(EINVAL, absl::StrCat("the request has no ", field));
}

absl::Status CheckUsage(const v1::Usage& usage) {
  RETURN_IF_ERROR(Require(usage.form_case() != v1::Usage::FORM_NOT_SET, "access type"));
  RETURN_IF_ERROR(Require(usage.access().mode() != v1::Usage::UNKNOWN, "access mode"));
  if (usage.has_as_device()) {
    return Error(ENOTSUP, "a volume is a directory, and no device: use volumeMode Filesystem");
  }
  if (const std::string& type = usage.as_files().type(); !type.empty() && type != "millrace") {
    return Error(ENOTSUP, "a volume cannot have the type " + Quote(type) + ": leave fsType out");
  }
  if (!v1::Usage::Mode_IsValid(usage.access().mode())) {
    return Error(ENOTSUP, "the access mode is newer than this driver");
  }
  return absl::OkStatus();
}

}  // namespace millrace::csi
