// For tests only: what metad has told clients and targets, and whether a store bears it out.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "metad/audit/audit.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {

struct Promises {
  bool formatted = false;
  size_t oldest_tree = 0;  // Of those that clients have seen, the last that was called durable.
  Inventory chunks;        // On targets that have carried out every order.
  std::map<uint64_t, uint32_t>
      moves;              // By blob, the last generation that a move was told to write.
  uint32_t draining = 0;  // A target whose drain has been confirmed.
  uint32_t trusting = 0;  // A target that has been told to forget the position it has seen.

  // The highest that have been given out.
  uint64_t journal_position = 0;
  uint64_t epoch = 0;
  uint64_t client = 0;
  uint64_t target = 0;
  uint64_t inode = 0;
  uint64_t blob = 0;
};

// Every name, extent and snapshot under a directory.
std::string DescribeTree(TestClient& client, uint64_t directory = 1);

// Starts a metad on a database that has lost power, and says which promises it breaks, if any.
// `trees` are the states that the root has been in, oldest first.
std::string BrokenPromises(std::unique_ptr<Database> database, const Promises& promises,
                           std::span<const std::string> trees);

}  // namespace millrace::metad
