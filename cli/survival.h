// What losses data survives.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace millrace::cli {

struct Survival {
  // `copies` and `data_shards` are a layout's. `hosts` names the host of each target that can take
  // data. The copies or shards of a stripe never share a target, and spread evenly over hosts.
  static Survival Of(uint32_t copies, uint32_t data_shards, const std::vector<std::string>& hosts);

  std::string Describe() const;

  bool writable = false;  // Whether there is a target for each copy or shard.
  uint32_t targets = 0;   // Any so many can be lost at once,
  uint32_t hosts = 0;     // or else any so many of these.
};

}  // namespace millrace::cli
