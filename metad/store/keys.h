// The keys of the database: a letter for the kind of record, then big-endian numbers, so that keys
// sort as their numbers do. docs/format-metad.md specifies them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace millrace::metad {

enum class Table : char {
  kAllocations = 'A',  // blob
  kBlobs = 'B',        // blob
  kClients = 'C',      // client
  kOrders = 'D',       // target, serial
  kEntries = 'E',      // entries id, hash
  kTokens = 'F',       // serial
  kDiscards = 'G',     // entries id
  kSingles = 'H',      // Single
  kInodes = 'I',       // inode
  kSnapshotIds = 'J',  // snapshot
  kHolds = 'K',        // snapshot, the list's first blob
  kLocks = 'L',        // client, inode
  kMoves = 'M',        // blob
  kInodeCounts = 'N',  // shard
  kOutcomes = 'O',     // client, slot
  kUnlisted = 'P',     // snapshot
  kBadChunks = 'Q',    // blob, chunk, target
  kReferences = 'R',   // blob, holder
  kSnapshots = 'S',    // directory, snapshot
  kTargets = 'T',      // target
  kNameless = 'U',     // inode
  kConversions = 'V',  // blob
  kDeferred = 'W',     // serial
  kExtents = 'X',      // inode, offset
  kXattrs = 'Y',       // inode, then the name's bytes
  kSparsePacks = 'Z',  // blob
  kRecounts = 'c',     // object
  kUploads = 'n',      // object
  kObjects = 'o',      // object
  kPolicies = 'p',     // inode
  kSegments = 's',     // blob, page
  kTiers = 't',        // tier
  kAccounts = 'u',     // entries id
  kSheets = 'v',       // serial
  kWishes = 'w',       // blob
  kDeletions = 'x',    // when it is due, object
};

// The records of which there is only one.
enum class Single : uint8_t {
  kHeader = 1,
  kInodeLimit = 2,
  kLastClient = 3,
  kBlobTotals = 4,
  kLastBackup = 5,
  kKeyDigest = 6,
  kJournalMark = 7,
};

inline constexpr size_t kKeyNumberSize = 8;

// Each of `parts` is an id, a Single or an unsigned number.
template <typename... Parts>
std::string Key(Table table, Parts... parts) {
  std::string key(1 + (kKeyNumberSize * sizeof...(parts)), static_cast<char>(table));
  size_t at = 1;
  [[maybe_unused]] const auto append = [&](auto part) {
    uint64_t number = 0;
    if constexpr (requires { part.value(); }) {
      number = part.value();
    } else {
      number = static_cast<uint64_t>(part);
    }
    for (int shift = 56; shift >= 0; shift -= 8) key[at++] = static_cast<char>(number >> shift);
  };
  (append(parts), ...);
  return key;
}

// A key's numbers count from 0. One that it does not have reads as 0.
inline uint64_t KeyNumber(std::string_view key, size_t index) {
  const size_t at = 1 + (index * kKeyNumberSize);
  if (key.size() < at + kKeyNumberSize) return 0;
  uint64_t number = 0;
  for (const char byte : key.substr(at, kKeyNumberSize)) {
    number = (number << 8) | static_cast<uint8_t>(byte);
  }
  return number;
}

// The least key above all that begin with `prefix`, which itself begins with a table's letter.
inline std::string KeyAfter(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  prefix.back() = static_cast<char>(static_cast<uint8_t>(prefix.back()) + 1);
  return prefix;
}

}  // namespace millrace::metad
