// What it takes to reach a cluster. The cluster's own file has the key, which is for daemons and
// the administrator. A client configuration file has a token in its place. With neither, nor a
// certificate, the cluster is one that authenticates nobody.
//
//   cluster = "5f0c1d7e9a3b4c28b6d1e0f4a7c93852"
//   metads = ["127.0.0.1:7700"]
//   certificate = "MIIB..."
//   token = "mr1.ChIJ..."
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/host_port.h"
#include "common/trust/keys.h"

namespace millrace {

// Where several metads keep their journal.
struct EtcdConfig {
  absl::Status Check() const;

  std::vector<std::string> urls = {};  // http://HOST:PORT, https://HOST:PORT or unix:PATH.
  // PEM files on each metad's machine, for https. Each may be left out.
  std::string ca_file = {};
  std::string certificate_file = {};
  std::string key_file = {};
};

struct ClusterConfig {
  static constexpr std::string_view kFileName = "cluster.toml";  // In the directory of `up`.

  // `name` is such a file or the directory of `up`. If it is empty, MILLRACE_CLUSTER names it.
  static absl::StatusOr<ClusterConfig> Load(std::string_view name);
  static absl::StatusOr<ClusterConfig> Parse(std::string_view text, std::string origin);

  // With a new id, key and certificate.
  static absl::StatusOr<ClusterConfig> New(std::vector<HostPort> metads);

  std::string ToString() const;  // With the secrets.

  std::string DescribeMetads() const;  // Their addresses.
  bool is_secure() const { return !certificate.empty(); }
  // EACCES if it has none.
  absl::StatusOr<ClusterKey> Key() const;
  // `token`, or else the administrator's if it has the key, or else nothing.
  std::string TokenToShow() const;
  // The client configuration that has this token.
  ClusterConfig WithToken(std::string other) const;

  std::string id;
  std::vector<HostPort> metads;  // Never empty.
  std::string certificate = {};  // See trust/keys.h for these two.
  std::string key = {};
  std::string token = {};
  EtcdConfig etcd = {};  // Clients need none.
};

// A daemon needs the key, or the user's explicit word that there is to be none.
absl::Status CheckFitForDaemon(const ClusterConfig& cluster, bool insecure);

// 32 random hexadecimal digits, to name a cluster or a drive.
std::string NewRandomId();

}  // namespace millrace
