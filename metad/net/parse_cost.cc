#include "metad/net/parse_cost.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

namespace millrace::metad {

// No message of ours can contain itself, so the recursion is as deep as the types are.
size_t ParseCost(std::string_view bytes, const google::protobuf::Descriptor& type) {
  using Wire = google::protobuf::internal::WireFormatLite;
  constexpr size_t kPerMessage = 192;
  constexpr size_t kPerField = 16;
  constexpr size_t kPerString = 64;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  size_t cost = kPerMessage;
  while (const uint32_t tag = input.ReadTag()) {
    const size_t start = input.CurrentPosition();
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) {  // Nothing of ours has groups.
      return cost + (kPerMessage * (bytes.size() - start));
    }
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag)) break;
      cost += kPerField;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) break;
    const std::string_view inner = bytes.substr(input.CurrentPosition(), size);
    const auto* const field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr) {
      cost += ParseCost(inner, *field->message_type());
    } else {
      cost += kPerString + (inner.size() * (field != nullptr && field->is_packable() ? 8 : 1));
    }
    if (!input.Skip(size)) break;
  }
  return cost;
}

}  // namespace millrace::metad
