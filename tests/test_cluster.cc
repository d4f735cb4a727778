#include "tests/test_cluster.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/local_file.h"

namespace millrace {

TestCluster::TestCluster(const Options& options) : options_(options), targets_(options.targets) {
  StartMetad();
  CHECK_OK(ReplaceFile(scratch_.path() / ClusterConfig::kFileName, config_.ToString()));
  for (size_t index = 0; index < targets_.size(); ++index) StartTarget(index);
}

void TestCluster::StartMetad() {
  metad::ServerOptions options{.dir = scratch_.path() / "metad",
                               .format = true,
                               .cluster = config_.id,
                               .copies = options_.copies,
                               .lease = options_.lease,
                               .client_timeout = options_.client_timeout,
                               .key = config_.Key().value()};
  if (!config_.metads.empty()) options.listen = config_.metads.front();
  auto started = metad::Server::Start(options);
  CHECK_OK(started);
  metad_ = *std::move(started);
  config_.metads = {metad_->address()};
}

void TestCluster::StartTarget(size_t index) {
  const std::string name = absl::StrCat("target-", index);
  auto started = stored::Server::Start({.dir = scratch_.path() / name,
                                        .cluster = config_,
                                        .format = true,
                                        .capacity_bytes = options_.capacity_bytes,
                                        .provider = "tcp",
                                        .host = name,
                                        .cache_bytes = 4 * kMiB,
                                        .heartbeat_interval = absl::Milliseconds(50),
                                        .sweep_delay = absl::Milliseconds(200)});
  CHECK_OK(started);
  targets_.at(index) = *std::move(started);
}

uint64_t TestCluster::UsedBytes() const {
  uint64_t used = 0;
  for (const auto& target : targets_) used += target == nullptr ? 0 : target->used_bytes();
  return used;
}

ClientOptions TestCluster::Complete(ClientOptions options) const {
  options.cluster = directory();
  options.connect_timeout = absl::Minutes(1);
  if (options.manifest_cache_directory.empty()) {
    options.manifest_cache_directory = scratch_.path() / "manifests";
  }
  return options;
}

absl::Status WriteFile(const Client& client, std::string_view path, std::string_view bytes) {
  ASSIGN_OR_RETURN(File file, client.Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  RETURN_IF_ERROR(file.Write(0, bytes));
  return file.Close();
}

absl::StatusOr<std::string> ReadFile(const Client& client, std::string_view path) {
  ASSIGN_OR_RETURN(const File file, client.Open(path));
  ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  return ReadAt(file, 0, info.size + 1);
}

absl::StatusOr<std::string> ReadAt(const File& file, uint64_t offset, size_t length) {
  std::string bytes(length, '?');
  ASSIGN_OR_RETURN(const size_t count, file.Read(offset, bytes));
  bytes.resize(count);
  return bytes;
}

testing::AssertionResult Holds(const absl::StatusOr<std::string>& actual,
                               std::string_view expected) {
  if (!actual.ok()) return testing::AssertionFailure() << actual.status();
  if (*actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual->size() << " bytes for " << expected.size() << ", which first differ at "
         << std::ranges::mismatch(*actual, expected).in1 - actual->begin();
}

}  // namespace millrace
