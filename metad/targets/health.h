// Judges the cluster's health from the facts, and words its problems and warnings.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "metad/targets/census.h"
#include "metad/targets/target_table.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Adds to a status that has its `root_layout` and `work`.
void AssessHealth(std::span<const Target> targets, const BlobCounts& blobs, const Store& store,
                  proto::ClusterStatus& status);

// For a metad without standbys. The status has its `last_backup`.
void AssessBackup(int64_t now, proto::ClusterStatus& status);

// After AssessHealth. `slow` says how many times slower each is than its fellows.
void AssessSpeed(std::span<const Target> targets, const std::map<TargetId, double>& slow,
                 proto::ClusterStatus& status);

// After AssessHealth. `unreachable` are those that answer no client.
void AssessReach(std::span<const Target> targets, const std::set<TargetId>& unreachable,
                 proto::ClusterStatus& status);

void AssessOwnDrive(const std::filesystem::space_info& space, proto::ClusterStatus& status);
void AssessEtcd(std::span<const std::string> failed_urls, proto::ClusterStatus& status);

}  // namespace millrace::metad
