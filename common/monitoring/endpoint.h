// A process's HTTP endpoint, for Prometheus and for probes. It asks for no password.
//
//   /metrics    Prometheus's text format
//   /healthz    200 while the process runs
//   /readyz     200 while it can do its work, and otherwise 503 with the reason
//   /discovery  from the leading metad: the targets' endpoints, for Prometheus's http_sd_configs
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/host_port.h"
#include "common/monitoring/http_server.h"
#include "common/monitoring/page.h"

namespace millrace::monitoring {

// What an endpoint tells of. Thread-safe.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual void Collect(Page& page) = 0;
  virtual absl::Status CheckReady() = 0;
  // Nothing if it does not know them.
  virtual std::optional<std::vector<HostPort>> Discover() { return std::nullopt; }
};

// Where to listen, if at all.
using Address = std::optional<HostPort>;
inline const Address kDefaultAddress = HostPort{.host = "127.0.0.1"};
absl::StatusOr<Address> ParseAddress(std::string_view text);  // HOST:PORT, or "none".

// "http://HOST:PORT/metrics", or empty for an empty `address`.
std::string UrlOf(std::string_view address);

// Thread-safe.
class Endpoint {
 public:
  struct Detach {
    void operator()(Endpoint* endpoint) const;
  };
  using Attachment = std::unique_ptr<Endpoint, Detach>;

  // Call it from the main thread. The result lasts, and serves, until the process ends.
  // If the port is taken it warns and takes another: no daemon should stay down over its metrics.
  static absl::StatusOr<Endpoint*> Listen(const Address& address, std::string role);

  // HOST:PORT as another machine would write it, or empty if it does not listen.
  const std::string& address() const { return address_; }

  // Until then, and once the result is gone, the process is not ready.
  [[nodiscard]] Attachment Attach(Subject& subject);

 private:
  explicit Endpoint(std::string role) : role_(std::move(role)) {}

  HttpReply Answer(std::string_view path);
  absl::Status CheckReady();  // These need mutex_.
  std::string Scrape();

  const std::string role_;
  std::string address_;
  std::timed_mutex mutex_;
  Subject* subject_ = nullptr;  // Guarded by mutex_.
};

}  // namespace millrace::monitoring
