#include "tests/fuzz/targets.h"

namespace millrace::fuzz {

std::span<const Target> Targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> targets;
    for (const auto& some : {WireTargets(), FileTargets(), TextTargets()}) {
      targets.insert(targets.end(), some.begin(), some.end());
    }
    return targets;
  }();
  return all;
}

}  // namespace millrace::fuzz
