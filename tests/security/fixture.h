// A cluster with two teams, and clients that say to it whatever a test wants.
#pragma once

#include <google/protobuf/text_format.h>

#include "absl/log/check.h"
#include "absl/strings/substitute.h"
#include "client/file_system.h"
#include "common/trust/token.h"
#include "proto/chunks.pb.h"
#include "tests/test_cluster.h"

namespace millrace {

// A message from its text form, with $0, $1, ... replaced.
template <typename Message, typename... Arguments>
Message FromText(std::string_view text, const Arguments&... arguments) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(absl::Substitute(text, arguments...),
                                                      &message));
  return message;
}

// Its calls go around all that a client would check or cache.
class RawClient {
 public:
  explicit RawClient(const ClusterConfig& config);

  template <typename... Arguments>
  absl::StatusOr<client::Answer> Ask(std::string_view text, const Arguments&... arguments) {
    return Ask(FromText<proto::Request>(text, arguments...));
  }
  absl::StatusOr<client::Answer> Ask(proto::Request request);

  client::Extent FirstExtent(uint64_t inode);
  absl::StatusOr<std::string> Read(const client::Extent& extent);
  absl::Status Call(TargetId target, proto::ChunkRequest request);  // With its own pass.
  blob::Targets& targets() { return files_->data_path().targets; }

 private:
  const std::unique_ptr<client::FileSystem> files_;
};

// /teams/a and /teams/b are open to all, and each has the file "data", which is too large to be
// inline.
class SecurityTest : public ClusterTest {
 protected:
  static constexpr std::string_view kUser = "user { uid: 1000 gid: 1000 }";

  explicit SecurityTest(const TestCluster::Options& options = {.lease = absl::Seconds(2)});

  // Makes a token from the text of its claims. Its name is its serial, which counts from 1.
  template <typename... Arguments>
  ClusterConfig Token(std::string_view claims, const Arguments&... arguments) {
    return Issue(FromText<proto::Claims>(claims, arguments...));
  }
  ClusterConfig TokenOfA() { return Token("$0 root: $1", kUser, Inode("/teams/a")); }
  ClusterConfig Issue(proto::Claims claims);
  void Revoke(const ClusterConfig& token);

  absl::StatusOr<Client> ConnectWith(const ClusterConfig& config) const;
  uint64_t Inode(std::string_view path) const { return client_.Stat(path).value().inode; }
  void Chmod(std::string_view path, uint32_t mode);

  const std::string ours_ = Noise(1, 20'000);
  const std::string theirs_ = Noise(2, 20'000);
  RawClient admin_{cluster_.config()};

 private:
  uint64_t tokens_ = 0;
};

}  // namespace millrace
