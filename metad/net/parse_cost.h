// Two bytes of protobuf can parse into a message of hundreds.
#pragma once

#include <cstddef>
#include <string_view>

namespace google::protobuf {
class Descriptor;
}

namespace millrace::metad {

// Roughly how much memory parsing `bytes` as a `type` would take. It allocates nothing, and gives
// up where they are malformed, as the parser would.
size_t ParseCost(std::string_view bytes, const google::protobuf::Descriptor& type);

}  // namespace millrace::metad
