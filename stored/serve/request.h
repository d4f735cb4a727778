// Requests and replies of proto/chunks.proto. Whatever is parsed here has been checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "common/ids.h"
#include "stored/gate.h"
#include "stored/store/ledger.h"
#include "stored/store/records.h"

namespace millrace::stored {

struct Identity {
  std::string cluster;
  TargetId target;
  const Gate* gate = nullptr;  // If null, anybody is served.
};

struct PingRequest {};

struct ReadRequest {
  struct Range {
    ChunkKey key;
    uint32_t offset = 0;
    uint32_t length = 0;
    Grant grant = Grant::Whole();  // Genuine.
  };
  std::vector<Range> ranges;
  bool check_only = false;
};

struct ListRequest {
  ChunkKey first;
};

struct WriteRequest {
  std::vector<NewChunk> chunks;  // With no blocks yet.
  size_t data_size = 0;          // From the first byte of the first to the last of the last.
};

// A ReadTier or a SearchTier.
struct TierRequest {
  std::shared_ptr<const proto::ChunkRequest> wire;
  size_t data_size = 0;  // 0 if no bytes are to be sent.
};

using Operation = std::variant<PingRequest, ReadRequest, WriteRequest, ListRequest, TierRequest>;

struct Request {
  Operation operation;
  bool is_for_client = false;
};

// `data_size` is that of the caller's buffer. EPROTONOSUPPORT for an unknown protocol, ENXIO if
// the request is meant for another target, EACCES as the gate says, and EINVAL if it is malformed.
absl::StatusOr<Request> ParseRequest(std::string_view bytes, size_t data_size,
                                     const Identity& self);

std::string EncodeReply(const absl::Status& status);
std::string EncodeListReply(std::span<const uint32_t> chunks, uint32_t generation);
std::string EncodeReadReply(std::span<const int> range_errors, std::span<const uint32_t> checksums);

}  // namespace millrace::stored
