// Facts about this machine.
#pragma once

#include <cstdint>
#include <string>

namespace millrace {

std::string HostName();
uint64_t MemoryBytes();  // Or the limit of its container, if that is lower.

// One for each `cores_each` of the cores that this process may use, from 1 to `most`.
unsigned ScaledByCores(unsigned cores_each, unsigned most);

}  // namespace millrace
