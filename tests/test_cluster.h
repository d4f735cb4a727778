// A whole cluster inside the test's process, on loopback, and a fixture that has one.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/cluster_config.h"
#include "common/testing.h"
#include "metad/server.h"
#include "millrace/client.h"
#include "stored/server.h"

namespace millrace {

// Not thread-safe. A daemon that cannot start ends the test program.
class TestCluster {
 public:
  struct Options {
    size_t targets = 3;
    uint32_t copies = 2;
    uint64_t capacity_bytes = 0;  // Of each target.

    // So long by default that nothing runs out, however loaded the machine is.
    absl::Duration lease = absl::Minutes(2);
    absl::Duration client_timeout = absl::Minutes(5);
  };

  explicit TestCluster(const Options& options);

  // metad comes back on the same port, and a target on another.
  void StopMetad() { metad_.reset(); }
  void StartMetad();
  void StopTarget(size_t index) { targets_.at(index).reset(); }
  void StartTarget(size_t index);

  const ClusterConfig& config() const { return config_; }
  std::string directory() const { return scratch_.path(); }  // For ClientOptions::cluster.
  uint64_t UsedBytes() const;                                // On the running targets.

  // Adds what leads to this cluster, and keeps the client's files in its directory.
  ClientOptions Complete(ClientOptions options) const;
  Client Connect(const ClientOptions& options = {}) const {
    return Client::Connect(Complete(options)).value();
  }

 private:
  const Options options_;
  ScratchDirectory scratch_;
  ClusterConfig config_ = ClusterConfig::New({}).value();
  std::unique_ptr<metad::Server> metad_;
  std::vector<std::unique_ptr<stored::Server>> targets_;
};

class ClusterTest : public testing::Test {
 protected:
  explicit ClusterTest(const TestCluster::Options& options = {}) : cluster_(options) {}

  TestCluster cluster_;
  Client client_ = cluster_.Connect();
};

absl::Status WriteFile(const Client& client, std::string_view path, std::string_view bytes);
absl::StatusOr<std::string> ReadFile(const Client& client, std::string_view path);
absl::StatusOr<std::string> ReadAt(const File& file, uint64_t offset, size_t length);

// Compares, and on a difference says where it is instead of printing megabytes.
testing::AssertionResult Holds(const absl::StatusOr<std::string>& actual,
                               std::string_view expected);

}  // namespace millrace
