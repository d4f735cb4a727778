// Answers HTTP GET by path. prometheus-cpp's own server has no room for paths other than metrics.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/host_port.h"

namespace millrace::monitoring {

struct HttpReply {
  int status = 200;
  std::string_view type = "text/plain; charset=utf-8";
  std::string body;
};
using Answerer = std::function<HttpReply(std::string_view path)>;

// Calls `answer`, on several threads, until the process ends. Returns the port, which the system
// chooses if that of `address` is 0.
absl::StatusOr<uint16_t> ServeHttp(HostPort address, const Answerer& answer);

}  // namespace millrace::monitoring
