#include "tests/security/fixture.h"

#include <future>

#include "absl/strings/str_cat.h"
#include "blob/read.h"
#include "client/admin/administrator.h"

namespace millrace {

RawClient::RawClient(const ClusterConfig& config)
    : files_(client::FileSystem::Connect(config, {.connect_timeout = absl::Minutes(1)}).value()) {}

absl::StatusOr<client::Answer> RawClient::Ask(proto::Request request) {
  Patience patience(absl::Minutes(1));
  return files_->data_path().metadata.session().Ask(std::move(request), patience);
}

client::Extent RawClient::FirstExtent(uint64_t inode) {
  return Ask("get_extents { inode: $0 length: 1 }", inode).value().node->map->extents.at(0);
}

absl::StatusOr<std::string> RawClient::Read(const client::Extent& extent) {
  const blob::Range range{extent.blob, extent.blob_offset, extent.length, extent.grant};
  const auto read = blob::Read::Start(targets(), {&range, 1}, /*attempt=*/3);
  Patience patience(absl::Minutes(1));
  RETURN_IF_ERROR(read->Await(patience));
  std::vector<std::span<const char>> pieces;
  RETURN_IF_ERROR(read->Collect(0, pieces));
  std::string bytes;
  for (const std::span<const char> piece : pieces) bytes.append(piece.begin(), piece.end());
  return bytes;
}

absl::Status RawClient::Call(TargetId target, proto::ChunkRequest request) {
  std::promise<absl::Status> done;
  std::future<absl::Status> outcome = done.get_future();
  targets().Call(target, request, {targets().Allocate(kMiB).value(), 0, kMiB}, /*attempt=*/3,
                 [done = std::move(done)](const absl::Status& status, const auto&) mutable {
                   done.set_value(status);
                 });
  return outcome.get();
}

SecurityTest::SecurityTest(const TestCluster::Options& options) : ClusterTest(options) {
  for (const char* path : {"/teams", "/teams/a", "/teams/b"}) {
    CHECK_OK(client_.MakeDirectory(path));
    Chmod(path, 0777);
  }
  CHECK_OK(WriteFile(client_, "/teams/a/data", ours_));
  CHECK_OK(WriteFile(client_, "/teams/b/data", theirs_));
  Chmod("/teams/a/data", 0666);
  Chmod("/teams/b/data", 0666);
}

void SecurityTest::Chmod(std::string_view path, uint32_t mode) {
  CHECK_OK(admin_.Ask("set_attr { inode: $0 mode: $1 }", Inode(path), mode));
}

ClusterConfig SecurityTest::Issue(proto::Claims claims) {
  claims.set_serial(++tokens_);
  proto::AdminRequest request;
  *request.mutable_add_token()->mutable_claims() = claims;
  request.mutable_add_token()->set_name(absl::StrCat(tokens_));
  CHECK_OK(admin::Administrator(cluster_.config()).Ask(request));
  return cluster_.config().WithToken(MakeToken(cluster_.config().Key().value(), claims));
}

void SecurityTest::Revoke(const ClusterConfig& token) {
  proto::AdminRequest request;
  request.set_revoke_token(absl::StrCat(ReadToken(token.token).value().serial));
  CHECK_OK(admin::Administrator(cluster_.config()).Ask(request));
}

absl::StatusOr<Client> SecurityTest::ConnectWith(const ClusterConfig& config) const {
  return Client::Connect(cluster_.Complete({.configuration = config.ToString()}));
}

}  // namespace millrace
