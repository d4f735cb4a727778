#include "metad/failover/etcd.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/local_file.h"
#include "common/metad_channel.h"
#include "common/text.h"
#include "proto/etcd.grpc.pb.h"

namespace millrace::metad {
namespace {

// A member that has lost its leader keeps a call for longer than electing the next one takes.
constexpr std::chrono::seconds kEtcdPatience(1);
constexpr int kLargestEtcdReply = 64 * kMiB;

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return "";
  return ReadSmallFile(path);
}

class GrpcEtcd final : public Etcd {
 public:
  GrpcEtcd(std::vector<std::string> urls, const grpc::SslCredentialsOptions& tls)
      : urls_(std::move(urls)), tls_(grpc::SslCredentials(tls)), stub_(Dial(urls_.front())) {}

  absl::StatusOr<etcdserverpb::TxnResponse> Txn(const etcdserverpb::TxnRequest& txn) override {
    etcdserverpb::TxnResponse response;
    RETURN_IF_ERROR(Call(&Stub::Txn, txn, response));
    return response;
  }

  absl::Status Compact(int64_t revision) override {
    etcdserverpb::CompactionRequest request;
    request.set_revision(revision);
    etcdserverpb::CompactionResponse response;
    return Call(&Stub::Compact, request, response);
  }

 private:
  using Stub = etcdserverpb::KV::Stub;

  std::shared_ptr<Stub> Dial(std::string_view url) const {
    const bool encrypted = absl::ConsumePrefix(&url, "https://");
    const bool on_network = encrypted || absl::ConsumePrefix(&url, "http://");
    grpc::ChannelArguments arguments = DirectChannelArguments();
    arguments.SetMaxReceiveMessageSize(kLargestEtcdReply);
    return etcdserverpb::KV::NewStub(grpc::CreateCustomChannel(
        absl::StrCat(on_network ? "dns:///" : "", url),
        encrypted ? tls_ : grpc::InsecureChannelCredentials(), arguments));
  }

  template <typename Request, typename Response>
  absl::Status Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                    const Request& request, Response& response) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Stub> stub = stub_;
    const std::string& url = urls_[current_];
    lock.unlock();

    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kEtcdPatience);
    context.AddMetadata("hasleader", "true");  // So that a member without one refuses at once.
    const grpc::Status outcome = (*stub.*method)(&context, request, &response);
    if (outcome.ok()) return absl::OkStatus();

    // The connection is made anew, since TCP may take minutes to notice that a network is back.
    lock.lock();
    if (stub == stub_) {
      current_ = (current_ + 1) % urls_.size();
      stub_ = Dial(urls_[current_]);
    }
    return Error(EAGAIN, absl::StrCat("etcd does not answer, or has no quorum (", url, ": ",
                                      Quote(outcome.error_message()), ")"));
  }

  const std::vector<std::string> urls_;
  const std::shared_ptr<grpc::ChannelCredentials> tls_;

  std::mutex mutex_;
  size_t current_ = 0;          // Guarded by mutex_.
  std::shared_ptr<Stub> stub_;  // Guarded by mutex_.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Etcd>> Etcd::Open(const EtcdConfig& config) {
  grpc::SslCredentialsOptions tls;
  ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(config.ca_file));
  ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem(config.certificate_file));
  ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem(config.key_file));
  return std::make_unique<GrpcEtcd>(config.urls, tls);
}

}  // namespace millrace::metad
