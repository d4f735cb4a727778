#include "client/cache/link.h"

#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "client/cache/parted_read.h"
#include "common/checksum.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "common/warning.h"

namespace millrace::cache {
namespace {

constexpr size_t kMaxWorkers = 8;
constexpr absl::Duration kShunFor = absl::Seconds(5);

}  // namespace

// One question. Its reader leaves it alone until it is done.
struct Link::Batch {
  std::vector<Part> parts;
  uint64_t size = 0;
  int attempt = 0;
  std::shared_ptr<char> memory;
  std::vector<bool> served;  // Their bytes lie in `memory`, one after another.

  std::mutex mutex;
  std::condition_variable finished;
  bool done = false;  // Guarded by mutex.
};

class Link::Read final : public PartedRead {
 public:
  Read(blob::Targets& targets, std::span<const blob::Range> ranges, int attempt)
      : PartedRead(targets, Plan::For(ranges), attempt) {
    for (const Item& item : items()) {
      if (batches_.empty() || batches_.back()->parts.size() == kMaxQuestionParts ||
          batches_.back()->size + item.part.length > kMaxQuestionBytes) {
        batches_.emplace_back(std::make_shared<Batch>())->attempt = attempt;
      }
      batches_.back()->parts.push_back(item.part);
      batches_.back()->size += item.part.length;
    }
    for (const auto& batch : batches_) {
      batch->memory = Allocate(batch->size);
      batch->served.resize(batch->parts.size());
    }
  }

  std::span<const std::shared_ptr<Batch>> batches() const { return batches_; }

 private:
  absl::Status AwaitCache(Patience& patience) override {
    for (const auto& batch : batches_) {
      std::unique_lock lock(batch->mutex);
      RETURN_IF_ERROR(
          patience.Await(batch->finished, lock, [&] { return batch->done; }, "the mount's cache"));
    }
    return absl::OkStatus();
  }

  bool AwaitCacheFor(absl::Duration limit) override {
    const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(limit);
    return std::ranges::all_of(batches_, [&](const auto& batch) {
      std::unique_lock lock(batch->mutex);
      return batch->finished.wait_until(lock, deadline, [&] { return batch->done; });
    });
  }

  std::vector<Item*> TakeFromCache() override {
    std::vector<Item*> left;
    Item* item = items().data();
    for (const auto& batch : batches_) {
      const char* bytes = batch->memory.get();
      for (size_t i = 0; i < batch->parts.size(); ++i, ++item) {
        if (batch->served[i]) {
          item->cached = {bytes, item->part.length};
          bytes += item->part.length;
        } else {
          left.push_back(item);
        }
      }
    }
    return left;
  }

  std::vector<std::shared_ptr<Batch>> batches_;
};

Link::Link(std::string_view directory, std::string_view cluster)
    : path_(absl::StrCat(directory, "/", kChannelName)), cluster_(Fingerprint64(0, cluster)) {}

Link::~Link() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

std::shared_ptr<StoredRead> Link::Start(blob::Targets& targets, std::span<const blob::Range> ranges,
                                        int attempt) {
  std::unique_lock lock(mutex_);
  const bool is_shunned = Clock::Real().Now() < shunned_until_;
  lock.unlock();
  if (is_shunned) return StartRead(targets, nullptr, ranges, attempt);

  auto read = std::make_shared<Read>(targets, ranges, attempt);
  lock.lock();
  for (const auto& batch : read->batches()) {
    queue_.push_back(batch);
    if (queue_.size() > idle_workers_ && workers_.size() < kMaxWorkers) {
      workers_.emplace_back(&Link::Work, this);
    }
    changed_.notify_one();
  }
  return read;
}

void Link::Work() {
  pthread_setname_np(pthread_self(), "cache link");
  sigset_t signals;  // The program's own would interrupt calls to the mount.
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd channel;
  while (true) {
    std::unique_lock lock(mutex_);
    if (queue_.empty() && channel) {
      lock.unlock();
      channel = UniqueFd();
      continue;
    }
    ++idle_workers_;
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    --idle_workers_;
    if (stopping_) return;
    const std::shared_ptr<Batch> batch = queue_.front().lock();
    queue_.pop_front();
    lock.unlock();
    if (batch == nullptr) continue;  // It was read ahead in vain.

    Carry(*batch, channel);
    lock.lock();
    const bool is_last = queue_.empty();
    lock.unlock();
    if (is_last) channel = UniqueFd();  // Whoever has their bytes can unmount.
    const std::scoped_lock finishing(batch->mutex);
    batch->done = true;
    batch->finished.notify_all();
  }
}

void Link::Carry(Batch& batch, UniqueFd& channel) {
  Exchange exchange{};
  Question& question = exchange.question;
  question.attempt = batch.attempt;
  for (const Part& part : batch.parts) {
    question.parts[question.count++] = {.blob = part.blob.value(),
                                        .offset = part.offset,
                                        .length = part.length,
                                        .grant_begin = part.grant.begin,
                                        .grant_end = part.grant.end,
                                        .grant_tag = part.grant.tag};
  }
  std::unique_lock lock(mutex_);
  question.warming_since = warming_since_;
  lock.unlock();

  absl::Status status = Converse(exchange, channel);
  const Reply& reply = exchange.reply;
  ssize_t size = 0;
  for (size_t i = 0; status.ok() && i < batch.parts.size(); ++i) {
    if (reply.served[i] != 0) size += batch.parts[i].length;
  }
  if (size != 0 && pread(channel.get(), batch.memory.get(), size, 0) != size) {
    status = Error(EIO, Quote(path_) + " has broken off its answer");
  }
  if (status.ok()) std::copy_n(reply.served.begin(), batch.parts.size(), batch.served.begin());
  if (!status.ok()) channel = UniqueFd();

  lock.lock();
  if (status.ok() && reply.refusal != 0) shortfall_ = Error(reply.refusal);
  if (shortfall_.ok() && std::cmp_not_equal(status.ok() ? size : 0, batch.size)) {
    shortfall_ = Error(EAGAIN, status.ok() ? "the mount could not fetch it" : status.message());
  }
  if (status.ok() || ErrnoOf(status) == EAGAIN) return;
  if (shunned_until_ == absl::InfinitePast()) {
    Warn(absl::StrCat("reading without the mount's cache: ", status.message()));
  }
  shunned_until_ = Clock::Real().Now() + kShunFor;
}

absl::Status Link::Converse(Exchange& exchange, UniqueFd& channel) const {
  exchange.question.cluster = cluster_;
  if (!channel) {
    channel = UniqueFd(open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  }
  if (channel && ioctl(channel.get(), kAskIoctl, &exchange) == 0) return absl::OkStatus();
  const absl::Status cause = Error(errno);
  return WithContext(cause, Quote(path_));
}

absl::Status Link::BeginWarming() {
  Exchange exchange{};
  UniqueFd channel;
  RETURN_IF_ERROR(Converse(exchange, channel));
  const std::scoped_lock lock(mutex_);
  warming_since_ = exchange.reply.warming_since;
  return absl::OkStatus();
}

absl::Status Link::Shortfall() const {
  const std::scoped_lock lock(mutex_);
  return shortfall_;
}

}  // namespace millrace::cache
