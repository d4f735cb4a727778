#include "cli/survival.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "cli/terminal.h"

namespace millrace::cli {

Survival Survival::Of(uint32_t copies, uint32_t data_shards,
                      const std::vector<std::string>& hosts) {
  const uint32_t shards = copies - 1 + std::max(data_shards, 1U);
  if (copies == 0 || shards > hosts.size()) return {};
  std::map<std::string, uint32_t> room;
  for (const std::string& host : hosts) ++room[host];
  std::map<std::string, uint32_t> held;
  for (uint32_t dealt = 0; dealt < shards;) {
    for (const auto& [host, targets] : room) {
      if (dealt == shards || held[host] == targets) continue;
      ++held[host];
      ++dealt;
    }
  }
  std::multiset<uint32_t, std::greater<>> loads;
  for (const auto& [host, load] : held) loads.insert(load);
  Survival survival{.writable = true, .targets = copies - 1};
  uint32_t lost = 0;
  for (const uint32_t load : loads) {
    lost += load;
    if (lost > survival.targets) break;
    ++survival.hosts;
  }
  return survival;
}

std::string Survival::Describe() const {
  if (!writable) return "nothing can be written, since too few targets can take data";
  if (targets == 0) return "no loss: any target holds the only copy of its data";
  const std::string drives = "the loss of any " + Count(targets, "target");
  if (hosts == 0) return drives + ", but not of a whole host";
  return absl::StrCat(drives, ", or of any ", Count(hosts, "host"));
}

}  // namespace millrace::cli
