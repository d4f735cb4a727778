// How another process reads through a mount's cache.
//
// Every directory of such a mount has a file that is not listed. Going through the mount itself
// works wherever the mount can be seen, as in a container, and the kernel says who is asking. The
// process opens the file, names parts of blobs in an ioctl, and then reads the bytes of those that
// were served, one after another from offset 0.
//
// Only the mount fills its cache, from the targets and by records that it has from metad. So no
// process can plant bytes for another.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "common/limits.h"

namespace millrace::cache {

inline constexpr std::string_view kChannelName = ".millrace-cache";
// Of every directory of such a mount: its statistics, as TOML.
inline constexpr std::string_view kStatsXattr = "system.millrace.cache";

inline constexpr size_t kMaxQuestionParts = 448;
inline constexpr size_t kMaxQuestionBytes = 4 * kMiB;

struct Question {
  struct Wanted {
    uint64_t blob;
    uint32_t offset;
    uint32_t length;
    uint32_t grant_begin;
    uint32_t grant_end;
    uint64_t grant_tag;
  };

  uint64_t cluster;       // The fingerprint of its id.
  int64_t warming_since;  // As in Access.
  uint32_t attempt;
  uint32_t count;  // With none, it begins a warming.
  std::array<Wanted, kMaxQuestionParts> parts;
};

struct Reply {
  int64_t warming_since;  // For one that begins.
  int32_t refusal;        // The errno of why something that was fetched has not been kept.
  uint32_t padding;
  std::array<uint8_t, kMaxQuestionParts> served;
};

// The argument of the ioctl, of which only the reply comes back.
struct Exchange {
  Reply reply;
  Question question;
};

// Any change takes a new number. A process that the mount does not understand reads for itself.
inline constexpr uint32_t kAskIoctl = _IOWR('M', 0xc1, Exchange);
static_assert(sizeof(Exchange) <= _IOC_SIZEMASK);

}  // namespace millrace::cache
