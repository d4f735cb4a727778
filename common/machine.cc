#include "common/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <thread>

namespace millrace {

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "localhost";
}

uint64_t MemoryBytes() {
  static const uint64_t bytes = [] {
    const uint64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t limit = 0;
    std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
    return limit == 0 ? physical : std::min(limit, physical);
  }();
  return bytes;
}

unsigned ScaledByCores(unsigned cores_each, unsigned most) {
  cpu_set_t allowed;
  const unsigned cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : std::thread::hardware_concurrency();
  return std::clamp(cores / cores_each, 1U, most);
}

}  // namespace millrace
