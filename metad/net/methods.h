// metad's gRPC service: see proto/metad_service.proto.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "metad/net/service.h"

namespace millrace::metad {

// `host` must outlive the results.
std::unique_ptr<grpc::Service> MethodsOf(const Host& host);
// They turn away a call that has the wrong token, before its message has been read.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Host& host);

}  // namespace millrace::metad
