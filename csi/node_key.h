// How a volume's token reaches the nodes that mount it.
//
// All that passes from the controller to a node is the PersistentVolume, which many may read. So
// the token lies there *sealed*, under a key that the nodes have. That key opens nothing else, and
// Kubernetes shows a node only the PersistentVolumes of its own pods. It is derived from the
// cluster's key, so it needs no backup.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"

namespace millrace::csi {

// A volume's attributes.
inline constexpr std::string_view kPathAttribute = "path";
inline constexpr std::string_view kSealedTokenAttribute = "sealedToken";

class NodeKey {
 public:
  static absl::StatusOr<NodeKey> DeriveFrom(const ClusterConfig& cluster);
  static absl::StatusOr<NodeKey> Load(const std::filesystem::path& path);
  std::string ToString() const;  // What Load reads. It also says where the cluster is.

  // The same arguments give the same text.
  absl::StatusOr<std::string> Seal(std::string_view volume, std::string_view token) const;
  // A client configuration with the token. EACCES unless it was sealed for this volume.
  absl::StatusOr<ClusterConfig> Unseal(std::string_view volume, std::string_view sealed) const;

 private:
  NodeKey(ClusterConfig cluster, std::string secret);

  ClusterConfig cluster_;  // With neither key nor token.
  std::string secret_;
};

}  // namespace millrace::csi
