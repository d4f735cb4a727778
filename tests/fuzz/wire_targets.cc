// What comes from the network.

#include <google/protobuf/text_format.h>

#include "absl/log/check.h"
#include "common/acl.h"
#include "fabric/wire.h"
#include "metad/net/parse_cost.h"
#include "proto/chunks.pb.h"
#include "proto/session.pb.h"
#include "stored/serve/request.h"
#include "tests/fuzz/targets.h"

namespace millrace::fuzz {
namespace {

template <typename Message>
std::string Serialized(const std::string& text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message.SerializeAsString();
}

std::string Encoded(const fabric::Message& message) {
  std::string bytes(fabric::EncodedSize(message), '\0');
  fabric::Encode(message, bytes.data());
  return bytes;
}

bool FabricMessage(std::string_view input) {
  const std::optional<fabric::Message> message = fabric::Decode(input);
  if (message) CHECK(Encoded(*message) == input);
  return message.has_value();
}

std::vector<std::string> FabricSeeds() {
  return {
      Encoded({.header = {.kind = fabric::Kind::kRequest, .data = {1, 2, 3}},
               .sender = "a",
               .body = "b"}),
      Encoded({.header = {.kind = fabric::Kind::kReply, .data = {.length = 2}}, .body = "abc"})};
}

bool ChunkRequest(std::string_view input) {
  const auto request = stored::ParseRequest(input, kMiB, {.cluster = "c", .target = TargetId(1)});
  if (!request.ok()) return false;
  if (const auto* write = std::get_if<stored::WriteRequest>(&request->operation)) {
    CHECK_LE(write->data_size, kMiB);
    for (const stored::NewChunk& chunk : write->chunks) {
      CHECK_EQ(chunk.record.checksums.size() * kFrameSize, chunk.record.location().size);
    }
  }
  return true;
}

std::vector<std::string> ChunkSeeds() {
  std::vector<std::string> seeds;
  for (const std::string operation :
       {"ping {}", "list { blob: 1 }",
        "read { ranges { blob: 1 offset: 4096 length: 9 grant { end: 2 tag: 1 } } }",
        "read_tier { ranges { blob: 1 blob_size: 9 length: 9 place { tier: 1 object: 2 } } }",
        "search_tier { tier: 1 object: 2 }",
        "write { chunks { blob: 1 generation: 1 length: 4097 checksums: [1, 2] pieces: 2 } }"}) {
    seeds.push_back(
        Serialized<proto::ChunkRequest>("protocol: 2 cluster: 'c' target: 1 " + operation));
  }
  return seeds;
}

bool SessionMessage(std::string_view input) {
  const size_t cost = metad::ParseCost(input, *proto::ClientMessage::descriptor());
  proto::ClientMessage message;
  if (!message.ParseFromString(input)) return false;
  CHECK_LE(message.SpaceUsedLong(), 2 * cost);  // Arrays grow by doubling.
  return true;
}

std::vector<std::string> SessionSeeds() {
  return {Serialized<proto::ClientMessage>(R"(
      renew { open_files { inodes: [1, 2, 300] } }
      requests { credentials { groups: 1 } lookup { name: 'a' } }
      requests { import_entries { entries { attr { layout {} } extents { grant {} } } } })")};
}

bool AccessList(std::string_view input) {
  const absl::StatusOr<Acl> acl = Acl::Parse(input);
  if (acl.ok()) CHECK_EQ(Acl::Parse(acl->ToBytes()).value().ToBytes(), acl->ToBytes());
  return acl.ok();
}

std::vector<std::string> AccessListSeeds() {
  using Tag = Acl::Tag;
  return {Acl({{Tag::kOwner, 6},
               {Tag::kUser, 4, 7},
               {Tag::kOwningGroup, 4},
               {Tag::kMask, 4},
               {Tag::kOther, 0}})
              .ToBytes()};
}

}  // namespace

std::vector<Target> WireTargets() {
  return {{"fabric", FabricMessage, FabricSeeds},
          {"chunks", ChunkRequest, ChunkSeeds},
          {"session", SessionMessage, SessionSeeds},
          {"acl", AccessList, AccessListSeeds}};
}

}  // namespace millrace::fuzz
