// For tests only: RocksDB on a simulated disk.
#pragma once

#include <rocksdb/env.h>

#include <memory>

#include "common/power_cut/simulated_disk.h"

namespace millrace {

// For one database, at any path. It touches no real file. The disk must outlive it.
std::unique_ptr<rocksdb::Env> NewDiskEnv(SimulatedDisk& disk);

}  // namespace millrace
