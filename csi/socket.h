// gRPC on Unix sockets. Whoever can open one is trusted, so only its owner can.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/impl/service_type.h>

#include <filesystem>
#include <functional>
#include <memory>

#include "absl/status/status.h"

namespace millrace::csi {

// Serves `service` and the Identity service until a stop signal, and then calls `stopping`, which
// may cut short the calls under way. It takes the place of a socket that a crash has left.
absl::Status ServeOn(
    const std::filesystem::path& socket, grpc::Service& service,
    const std::function<void()>& stopping = [] {});

std::shared_ptr<grpc::Channel> ChannelTo(const std::filesystem::path& socket);

// Whether one of the three parts answers there.
absl::Status Probe(const std::filesystem::path& socket);

}  // namespace millrace::csi
