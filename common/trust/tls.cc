#include "common/trust/tls.h"

#include <openssl/ssl.h>

#include "absl/log/check.h"
#include "common/trust/keys.h"
#include "common/trust/openssl.h"

namespace millrace {

TlsContext::TlsContext(bool is_server) : is_server_(is_server) {
  context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = context_.get();
  CHECK(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);  // Most connections are idle.
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
}

absl::StatusOr<TlsContext> TlsContext::ForClient(std::string_view certificate) {
  ASSIGN_OR_RETURN(const std::string der, DecodeCertificate(certificate));
  TlsContext client(/*is_server=*/false);
  SSL_CTX* const context = client.context_.get();
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), openssl::ParseCertificate(der).get()) !=
      1) {
    return openssl::Failure(EINVAL, "cannot use the cluster's certificate");
  }
  return client;
}

absl::StatusOr<TlsContext> TlsContext::ForServer(const ClusterKey& key) {
  TlsContext server(/*is_server=*/true);
  SSL_CTX* const context = server.context_.get();
  if (SSL_CTX_use_certificate(context, openssl::ParseCertificate(key.certificate()).get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, openssl::ParsePrivateKey(key.private_key()).get()) != 1) {
    return openssl::Failure(EINVAL, "cannot use the cluster's key");
  }
  return server;
}

Tls::Tls(const TlsContext& context) : ssl_(SSL_new(context.context_.get())) {
  CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  context.is_server_ ? SSL_set_accept_state(ssl_) : SSL_set_connect_state(ssl_);
}

Tls::~Tls() { SSL_free(ssl_); }

void Tls::Feed(std::span<const char> bytes) {
  const std::scoped_lock lock(mutex_);
  BIO_write(SSL_get_rbio(ssl_), bytes.data(), static_cast<int>(bytes.size()));
}

absl::StatusOr<size_t> Tls::Read(std::span<char> buffer, std::string& reply) {
  const std::scoped_lock lock(mutex_);
  const bool shaking_hands = SSL_is_init_finished(ssl_) == 0;
  size_t count = 0;
  const bool has_read = SSL_read_ex(ssl_, buffer.data(), buffer.size(), &count) == 1;
  if (shaking_hands) TakeOutput(reply);
  // Unlike SSL_get_error, this is not misled by what other users of OpenSSL left on the thread.
  if (has_read || SSL_want_read(ssl_)) return count;
  if (SSL_get_verify_result(ssl_) != X509_V_OK) {
    ERR_clear_error();
    return Error(EACCES, "it has the certificate of another cluster");
  }
  return openssl::Failure(EPROTO, "TLS failed");
}

bool Tls::HasUnread() const {
  const std::scoped_lock lock(mutex_);
  return SSL_pending(ssl_) > 0 || BIO_ctrl_pending(SSL_get_rbio(ssl_)) > 0;
}

bool Tls::IsEstablished() const {
  const std::scoped_lock lock(mutex_);
  return SSL_is_init_finished(ssl_) == 1;
}

// A record at a time, since OpenSSL's buffer never shrinks.
absl::Status Tls::Write(std::string_view bytes, std::string& out) {
  const std::scoped_lock lock(mutex_);
  for (size_t count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    const size_t size = std::min<size_t>(bytes.size(), SSL3_RT_MAX_PLAIN_LENGTH);
    if (SSL_write_ex(ssl_, bytes.data(), size, &count) != 1) {
      return openssl::Failure(EPROTO, "TLS failed");
    }
    TakeOutput(out);
  }
  return absl::OkStatus();
}

void Tls::TakeOutput(std::string& out) {
  BIO* const output = SSL_get_wbio(ssl_);
  const size_t size = BIO_ctrl_pending(output);
  if (size == 0) return;
  out.resize(out.size() + size);
  BIO_read(output, &out[out.size() - size], static_cast<int>(size));
}

}  // namespace millrace
