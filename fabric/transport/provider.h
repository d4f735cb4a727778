// Chooses a libfabric provider and an interface. All that differs between providers by name is
// here; the rest of the fabric goes by the attributes that libfabric reports.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "fabric/transport/socket_address.h"

namespace millrace::fabric {

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

struct FidCloser {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <typename T>
using Fid = std::unique_ptr<T, FidCloser>;

// The outcome of a libfabric call that returned `code`.
absl::Status FabricStatus(int64_t code, std::string_view what);

// Where endpoints can be opened.
struct Interface {
  // `provider` is as in ServerOptions.
  static absl::StatusOr<Interface> Find(std::string_view provider, const SocketAddress& host);

  // Whether endpoints are named by host and port, so that a name can be had again.
  bool has_ports() const { return provider != "efa"; }

  std::string provider;
  SocketAddress host;
  Info info;
};

}  // namespace millrace::fabric
