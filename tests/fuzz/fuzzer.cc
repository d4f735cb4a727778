// One target under libFuzzer. tests/fuzz/run starts it.

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "tests/fuzz/targets.h"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): libFuzzer's and GCC's.
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const uint8_t*, size_t));

// GCC reports each basic block by a call that libFuzzer no longer takes. The linker sends it here
// instead, where it counts edges in a table that libFuzzer does read.
[[gnu::section("__libfuzzer_extra_counters")]] static uint8_t edges[1 << 16];  // NOLINT

extern "C" [[gnu::no_sanitize("address", "undefined")]] void __wrap___sanitizer_cov_trace_pc() {
  static uintptr_t previous = 0;
  const auto block = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) * 0x9E3779B1U >> 12;
  ++edges[(block ^ previous) % sizeof edges];
  previous = block >> 1;
}

// GCC also reports comparisons of floating-point numbers, which libFuzzer has no use for.
extern "C" void __sanitizer_cov_trace_cmpf(float, float) {}
extern "C" void __sanitizer_cov_trace_cmpd(double, double) {}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

// Usage: fuzzer [TARGET CORPUS [FLAG...]]. Without arguments it lists the targets.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  static const millrace::fuzz::Target* chosen = nullptr;
  for (const millrace::fuzz::Target& target : millrace::fuzz::Targets()) {
    if (argc == 1) std::cout << target.name << '\n';
    if (argc > 2 && target.name == argv[1]) chosen = &target;
  }
  if (chosen == nullptr) return argc == 1 ? 0 : 2;
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(absl::StrCat(argv[2], "/seed-", ++number)) << seed;
  }
  argv[1] = argv[0];
  ++argv;
  --argc;
  return LLVMFuzzerRunDriver(&argc, &argv, [](const uint8_t* data, size_t size) {
    chosen->run({reinterpret_cast<const char*>(data), size});
    return 0;
  });
}
