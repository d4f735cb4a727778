// The frames that a mount keeps on its node's drive, by blob and offset.
//
// They are appended to volumes of about 1/256 of the capacity, and leave a volume at a time, when
// the policy says so or at the first sign of damage. The index is in memory.
//
// A mount has no key, so it cannot check a grant. It remembers instead which grants the targets
// have honoured, with the frames that they gave for them. Another process gets frames only for such
// a grant: with any other it misses, and the targets judge.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "client/cache/volume.h"
#include "common/clock.h"

namespace millrace::cache {

inline constexpr uint64_t kMinCapacity = 2 * kMiB;

// Who is reading, and why.
struct Access {
  bool doubted = false;  // Its grants may be forged.
  // If not 0, it warms the cache, and what has not been used since then makes way.
  Stamp warming_since = 0;
};

// Thread-safe.
class Store {
 public:
  struct Options {
    std::filesystem::path directory;
    uint64_t capacity = 0;
    std::string cluster;
    const Clock* clock = &Clock::Real();
  };

  // The last four count from Open.
  struct Stats {
    uint64_t capacity_bytes = 0;
    uint64_t used_bytes = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
    uint64_t hit_bytes = 0;
    uint64_t miss_bytes = 0;
  };

  // Whole frames in one volume.
  struct Run {
    std::shared_ptr<const Volume> volume;
    uint64_t position = 0;
    uint32_t offset = 0;
    uint32_t length = 0;
    bool direct = false;  // It is to be read past the page cache.
  };
  using Runs = absl::InlinedVector<Run, 1>;

  // It fails for a directory that is a mistake. With a drive that is full or broken it succeeds,
  // and holds nothing until that changes.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Options options);
  explicit Store(Options options);

  // The frames around a well-formed part, which the drive may start on. None if any is missing.
  Runs Find(const Part& part, const Access& access);

  // Reads them one after another. After a failure they count as a miss, and are no longer found.
  // `scratch` is for direct runs, as in Volume::Read, and may be null.
  bool Load(const Part& part, const Runs& runs, char* frames, char* scratch);

  // Offers whole frames that the targets have given for this very grant. ENOSPC if there is no room
  // for them, and any other error if the drive fails. Readers need not care.
  absl::Status Put(const Part& part, std::span<const char> frames, const Access& access);

  // Looks at the drive afresh, and gives a value for Access::warming_since.
  Stamp BeginWarming();

  Stats stats() const;

 private:
  using Proof = std::tuple<BlobId, uint32_t, uint32_t, uint64_t>;  // A blob and a grant.
  using Key = std::pair<BlobId, uint32_t>;                         // A blob and an offset.

  // What is known of a volume. `volume` never changes, and mutex_ guards the rest.
  struct Shelf {
    std::shared_ptr<Volume> volume;
    uint64_t frames_bytes = 0;
    Policy::Use use = {};
    absl::flat_hash_set<Proof> proofs = {};
    std::vector<Key> keys = {};  // Of its entries.
  };

  struct Entry {
    Shelf* shelf = nullptr;
    uint64_t position = 0;
    uint32_t length = 0;
  };
  using Index = absl::btree_map<Key, Entry>;

  static Proof ProofOf(const Part& part);

  // These need mutex_.
  Stamp Now();
  Index::iterator FirstOverlapping(const Part& part);  // Or the end.
  void Enter(Shelf& shelf, const Volume::Record& record);

  // These need writing_, and not mutex_.
  absl::Status Attach();
  void Adopt(std::shared_ptr<Volume> volume);
  void Tend();
  absl::Status Admit(const Part& part, std::span<const char> frames, Stamp horizon);
  absl::Status MakeRoom(uint64_t bytes, Stamp horizon);
  absl::Status Append(Shelf& shelf, const Part& part, std::span<const char> frames);
  void Drop(const Shelf& shelf);
  void Complain(const absl::Status& trouble);

  const Options options_;
  const uint64_t volume_bytes_;

  std::mutex writing_;  // Guards all down to mutex_, which is taken after it.
  std::optional<Directory> directory_;
  std::vector<std::unique_ptr<Shelf>> shelves_;
  Shelf* filling_ = nullptr;
  uint64_t records_ = 0;
  Policy policy_;
  uint64_t ceiling_;      // The capacity, or less while the drive is full.
  absl::Status trouble_;  // Why nothing is written for now.
  std::string complaint_;
  absl::Time next_tending_;

  mutable std::mutex mutex_;  // Guards all below. Changes of the index also hold writing_.
  Index index_;
  Stats stats_;
  Stamp last_stamp_ = 0;
};

}  // namespace millrace::cache
