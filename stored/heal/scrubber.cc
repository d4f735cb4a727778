#include "stored/heal/scrubber.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/clock.h"
#include "common/error.h"
#include "spdlog/spdlog.h"
#include "stored/store/read_back.h"

namespace millrace::stored {
namespace {

constexpr size_t kChunksPerScrubPage = 256;
constexpr uint64_t kLeastCharge = 64 * kKiB;  // A small chunk costs the drive a seek all the same.
constexpr int kRestPerPass = 20;

// False if it was stopped.
bool Sleep(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  stopped.wait_for(lock, stop, absl::ToChronoNanoseconds(time), [] { return false; });
  return !stop.stop_requested();
}

// A chunk that has been deleted meanwhile counts as sound.
bool IsSound(Store& store, IoQueue& queue, const ChunkKey& key, char* memory) {
  const Readers::Pin pin(store.readers());
  const absl::StatusOr<ChunkRecord> record = store.index().Find(key);
  if (!record.ok()) return ErrnoOf(record.status()) == ENOENT;
  return ReadsBackIntact(queue, key.blob, *record, memory);
}

}  // namespace

// A target that is restarted often would otherwise never reach its newest chunks.
BlobId Scrubber::RandomBlob() const {
  uint64_t bound = 1;
  while (bound <= kMaxLocalId &&
         !store_.Holdings(BlobId(bound), 1).value_or(std::vector<Holding>()).empty())
    bound *= 2;
  std::random_device entropy;
  return BlobId(std::uniform_int_distribution<uint64_t>(1, bound)(entropy));
}

absl::StatusOr<uint64_t> Scrubber::ScrubRange(BlobId first, BlobId last,
                                              const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<IoQueue> queue, store_.drive().OpenQueue());
  const Blocks memory = AllocateBlocks(kMaxChunkSize);
  if (!memory) return Error(ENOMEM);
  uint64_t bad = 0;
  for (ChunkKey next = {.blob = first};;) {
    std::vector<std::pair<ChunkKey, uint64_t>> page;
    const auto add = [&](const ChunkKey& key, const ChunkRecord& record) {
      page.emplace_back(key, std::max<uint64_t>(record.length, kLeastCharge));
      return page.size() < kChunksPerScrubPage;
    };
    std::vector<ChunkKey> damaged;
    RETURN_IF_ERROR(store_.index().Scan(next, last, add, &damaged));
    for (const ChunkKey& key : damaged) observations_.NoteBadCopy({key.blob, key.chunk, self_});
    bad += damaged.size();
    if (page.empty()) return bad;
    for (const auto& [key, charge] : page) {
      if (!IsSound(store_, *queue, key, memory.get())) {
        observations_.NoteBadCopy({key.blob, key.chunk, self_});
        ++bad;
      }
      if (!Sleep(absl::Seconds(charge) / schedule_.bytes_per_second, stop)) return Error(ECANCELED);
    }
    next = {.blob = page.back().first.blob, .chunk = page.back().first.chunk + 1};
  }
}

void Scrubber::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "scrub");
  for (absl::Duration rest = schedule_.first_pass; Sleep(rest, stop);) {
    const absl::Time began = Clock::Real().Now();
    const BlobId middle = RandomBlob();
    const absl::StatusOr<uint64_t> later = ScrubRange(middle, BlobId(UINT64_MAX), stop);
    const absl::StatusOr<uint64_t> earlier = ScrubRange(BlobId(), BlobId(middle.value() - 1), stop);
    rest = std::clamp(kRestPerPass * (Clock::Real().Now() - began), schedule_.shortest_rest,
                      schedule_.longest_rest);
    if (stop.stop_requested()) return;
    if (!later.ok() || !earlier.ok()) {
      const absl::Status& failure = (later.ok() ? earlier : later).status();
      observations_.NoteDriveError();
      complaints_.Raise(Topic::kRead, std::string(WithContext(failure, "cannot scrub").message()));
    } else if (const uint64_t bad = *later + *earlier; bad > 0) {
      spdlog::warn("the scrub has found {} bad chunks", bad);
    } else {
      // Whatever could not be read has been mended or deleted.
      complaints_.Withdraw(Topic::kRead);
      complaints_.Withdraw(Topic::kDamagedContainer);
    }
  }
}

}  // namespace millrace::stored
