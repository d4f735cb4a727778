// TLS 1.3 for a client's session with metad. It works on bytes in memory, and does no I/O.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct ssl_ctx_st;
struct ssl_st;

namespace millrace {

class ClusterKey;

// What one side's connections have in common. Thread-safe.
class TlsContext {
 public:
  // It trusts this certificate, which is in base64, and no other.
  static absl::StatusOr<TlsContext> ForClient(std::string_view certificate);
  static absl::StatusOr<TlsContext> ForServer(const ClusterKey& key);

 private:
  friend class Tls;

  explicit TlsContext(bool is_server);

  bool is_server_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// One end of one connection. Thread-safe.
class Tls {
 public:
  explicit Tls(const TlsContext& context);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // Takes what has come from the peer. Call it only when Read has nothing more to give.
  void Feed(std::span<const char> bytes);

  // Decrypts, and gives 0 if it must be fed first. During the handshake it appends to `reply` what
  // the peer must be sent. EACCES if the peer has another certificate.
  absl::StatusOr<size_t> Read(std::span<char> buffer, std::string& reply);
  bool HasUnread() const;
  bool IsEstablished() const;

  // Encrypts, and appends the result to `out`. Only once it is established.
  absl::Status Write(std::string_view bytes, std::string& out);

 private:
  void TakeOutput(std::string& out);  // Needs mutex_.

  mutable std::mutex mutex_;
  ssl_st* const ssl_;  // Guarded by mutex_.
};

}  // namespace millrace
