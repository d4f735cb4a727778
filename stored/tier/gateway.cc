#include "stored/tier/gateway.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/tier_object.h"

namespace millrace::stored {
namespace {

using TierRange = proto::ReadTier::Range;

constexpr size_t kFetchers = 32;
constexpr size_t kLeastCallBytes = 64 * kKiB;  // So the bound on bytes is one on calls too.
// Fetching so much in vain costs less than another request.
constexpr uint64_t kLargestGap = 64 * kKiB;
constexpr uint64_t kLargestFetch = 2 * kMiB;
constexpr absl::Duration kBetweenLooks = absl::Milliseconds(250);

// In the object.
uint64_t BeginOf(const TierRange& range) {
  return range.place().offset() + tier_object::Framed(range.offset());
}
uint64_t EndOf(const TierRange& range) {
  return BeginOf(range) + tier_object::Framed(range.length());
}

absl::Status Departed() { return Error(ENOENT, "it has left that object"); }

// See proto::ChunkReply.
int RangeErrorOf(const absl::Status& status) {
  const int code = ErrnoOf(status);
  if (code == EHOSTUNREACH || code == EBUSY || code == EAGAIN) return EAGAIN;
  return code == 0 || code == ENOENT || code == EBADMSG ? code : EIO;
}

}  // namespace

struct Gateway::Call {
  struct Part {
    size_t offset = 0;  // In `into`.
    std::optional<int> error;
    std::vector<uint32_t> checksums;
  };

  const TierRange& range(int index) const { return request->read_tier().ranges(index); }

  // It needs `mutex`, once there are jobs.
  void Settle(int index, const absl::Status& outcome) {
    parts[index].error = RangeErrorOf(outcome);
    if (!outcome.ok() && (reply.tier_failure().empty() || ErrnoOf(outcome) != ENOENT)) {
      reply.set_tier_failure(outcome.message().substr(0, kKiB));
    }
  }

  std::shared_ptr<const proto::ChunkRequest> request;
  std::span<char> into;
  absl::Time deadline;
  size_t bytes = 0;
  std::optional<std::list<std::shared_ptr<Call>>::iterator> listed;
  std::atomic<bool> is_over = false;  // Set under `mutex`.

  std::mutex mutex;  // Guards all below, and the bytes of `into`.
  std::vector<Part> parts;
  proto::ChunkReply reply;
  size_t jobs_left = 0;
  // By tier. Its other jobs need not find that out again.
  std::map<uint64_t, absl::Status> unreachable;
  Done done;
};

std::vector<Gateway::Job> Gateway::Plan(const std::shared_ptr<Call>& call) const {
  if (call->request->has_search_tier()) {
    call->parts.emplace_back();
    return {{.call = call}};
  }
  std::vector<int> order;
  for (const TierRange& range : call->request->read_tier().ranges()) {
    const int index = static_cast<int>(call->parts.size());
    call->parts.push_back({.offset = call->bytes});
    call->bytes += RoundUp(range.length(), kFrameSize);
    if (!call->request->background()) log_.NoteFetch(BlobId(range.blob()), range.place().object());
    if (log_.HasDeparted(BlobId(range.blob()), range.place().object())) {
      call->Settle(index, Departed());
    } else {
      order.push_back(index);
    }
  }
  const auto object_of = [&](int index) {
    return std::pair(call->range(index).place().tier(), call->range(index).place().object());
  };
  std::ranges::sort(order, {},
                    [&](int i) { return std::tuple(object_of(i), BeginOf(call->range(i))); });
  std::vector<Job> jobs;
  for (const int index : order) {
    const auto joins = [&](const std::vector<int>& others) {
      const TierRange& range = call->range(index);
      return object_of(index) == object_of(others.back()) &&
             BeginOf(range) <= EndOf(call->range(others.back())) + kLargestGap &&
             EndOf(range) - BeginOf(call->range(others.front())) <= kLargestFetch;
    };
    if (jobs.empty() || !joins(jobs.back().ranges)) jobs.push_back({.call = call});
    jobs.back().ranges.push_back(index);
  }
  return jobs;
}

void Gateway::Serve(std::shared_ptr<const proto::ChunkRequest> request, std::span<char> into,
                    Done done) {
  const auto call = std::make_shared<Call>();
  call->request = std::move(request);
  call->into = into;
  call->done = std::move(done);
  call->deadline = Clock::Real().Now() + deadline_;
  std::vector<Job> jobs = Plan(call);
  call->jobs_left = jobs.size();
  call->bytes = std::max(call->bytes, kLeastCallBytes);

  std::unique_lock lock(mutex_);
  if (jobs.empty() || stopping_ || pending_bytes_ + call->bytes > kMaxPendingBytes) {
    lock.unlock();
    return Finish(call, "too many reads are waiting for S3");
  }
  pending_bytes_ += call->bytes;
  call->listed = calls_.insert(calls_.end(), call);
  if (calls_.size() == 1) has_calls_.notify_one();
  for (Job& job : jobs) {
    jobs_.push_back(std::move(job));
    has_jobs_.notify_one();
  }
  if (threads_.empty()) threads_.emplace_back(&Gateway::KeepDeadlines, this);
  while (threads_.size() <= kFetchers) threads_.emplace_back(&Gateway::Work, this);
}

void Gateway::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  jobs_.clear();
  const std::list<std::shared_ptr<Call>> calls = calls_;
  const std::vector<std::jthread> threads = std::exchange(threads_, {});
  lock.unlock();
  has_jobs_.notify_all();
  has_calls_.notify_all();
  for (const std::shared_ptr<Call>& call : calls) Finish(call, "the target is stopping");
}

void Gateway::Finish(const std::shared_ptr<Call>& call, std::string_view why_unfinished) {
  {
    const std::scoped_lock lock(call->mutex, mutex_);
    if (call->is_over.exchange(true)) return;
    if (call->listed) {
      pending_bytes_ -= call->bytes;
      calls_.erase(*call->listed);
    }
  }
  proto::ChunkReply& reply = call->reply;
  for (const Call::Part& part : call->parts) {
    reply.add_range_errors(part.error.value_or(EAGAIN));
    reply.mutable_checksums()->Add(part.checksums.begin(), part.checksums.end());
    if (!part.error) reply.set_tier_failure(why_unfinished);
  }
  Done done = std::exchange(call->done, nullptr);
  std::move(done)(std::move(reply));
}

void Gateway::KeepDeadlines() {
  pthread_setname_np(pthread_self(), "tier deadlines");
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    has_calls_.wait(lock, [&] { return stopping_ || !calls_.empty(); });
    has_calls_.wait_for(lock, absl::ToChronoNanoseconds(kBetweenLooks), [&] { return stopping_; });
    const std::list<std::shared_ptr<Call>> calls = calls_;
    lock.unlock();
    for (const std::shared_ptr<Call>& call : calls) LookAfter(call);
    lock.lock();
  }
}

// Ends the call if it is late, or if all that it waits for has been recalled.
void Gateway::LookAfter(const std::shared_ptr<Call>& call) {
  const bool is_late = Clock::Real().Now() >= call->deadline;
  const absl::Status late = Error(
      EAGAIN, absl::StrCat("S3 has not answered a read within ", absl::FormatDuration(deadline_)));
  bool waits = call->request->has_search_tier();
  {
    const std::scoped_lock lock(call->mutex);
    if (call->is_over) return;
    for (int index = 0; index < call->request->read_tier().ranges_size(); ++index) {
      const TierRange& range = call->range(index);
      if (call->parts[index].error) continue;
      if (log_.HasDeparted(BlobId(range.blob()), range.place().object())) {
        call->Settle(index, Departed());
      } else {
        waits = true;
        if (is_late) log_.NoteContact(range.place().tier(), late);
      }
    }
  }
  if (is_late || !waits) Finish(call, late.message());
}

void Gateway::Work() {
  pthread_setname_np(pthread_self(), "tier read");
  while (true) {
    std::unique_lock lock(mutex_);
    has_jobs_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();

    Call& call = *job.call;
    if (call.is_over) continue;
    const Interruption interruption([&call] { return call.is_over.load(); });
    if (call.request->has_search_tier()) {
      proto::ChunkReply found;
      const absl::Status outcome = Search(call.request->search_tier(), found);
      const std::scoped_lock results(call.mutex);
      if (call.is_over) continue;
      if (outcome.ok()) call.reply = std::move(found);
      call.Settle(0, outcome);
    } else {
      Fetch(call, job.ranges);
    }
    std::unique_lock results(call.mutex);
    if (--call.jobs_left != 0) continue;
    results.unlock();
    Finish(job.call, {});
  }
}

void Gateway::Fetch(Call& call, std::span<const int> ranges) {
  const proto::TierPlace& place = call.range(ranges.front()).place();
  const uint64_t begin = BeginOf(call.range(ranges.front()));
  uint64_t end = begin;
  for (const int index : ranges) end = std::max(end, EndOf(call.range(index)));
  std::string framed(end - begin, '\0');

  std::unique_lock lock(call.mutex);
  absl::Status status = call.unreachable[place.tier()];
  lock.unlock();
  const auto bucket = buckets_.Open(place.tier(), Buckets::Use::kReads);
  status.Update(bucket.status());
  if (status.ok()) status = (*bucket)->Get(place.object(), begin, framed);
  lock.lock();
  if (call.is_over) return;
  if (ErrnoOf(status) == EHOSTUNREACH) call.unreachable[place.tier()] = status;

  const bool check_only = call.request->read_tier().check_only();
  std::string unwanted;
  for (const int index : ranges) {
    const TierRange& range = call.range(index);
    absl::Status outcome = status;
    if (outcome.ok()) {
      if (check_only) unwanted.resize(range.length());
      auto checksums = tier_object::TakeFrames(
          BlobId(range.blob()), range.offset(),
          std::span(framed).subspan(BeginOf(range) - begin, EndOf(range) - BeginOf(range)),
          check_only ? std::span(unwanted)
                     : call.into.subspan(call.parts[index].offset, range.length()));
      if (!checksums) {
        outcome = Error(EBADMSG, (*bucket)->Label(place.object()) +
                                     ": S3 gives bytes that do not match their checksums");
      } else if (!check_only) {
        call.parts[index].checksums = *std::move(checksums);
      }
    }
    if (ErrnoOf(outcome) == ENOENT) {
      log_.NoteMissing(BlobId(range.blob()), place, outcome);
    } else if (bucket.ok()) {  // A tier that is gone may only mean that the reader's record is old.
      log_.NoteContact(place.tier(), outcome);
    }
    call.Settle(index, outcome);
  }
}

absl::Status Gateway::Search(const proto::SearchTier& search, proto::ChunkReply& found) {
  ASSIGN_OR_RETURN(const auto bucket, buckets_.Open(search.tier(), Buckets::Use::kReads));
  if (search.has_object()) {
    ASSIGN_OR_RETURN(const auto members, bucket->ReadIndex(search.object()));
    for (const tier_object::Member& member : members) {
      found.add_members(member.blob.value());
      found.add_member_sizes(member.size);
    }
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const s3::TierBucket::Listing listing, bucket->List(search.page()));
  found.mutable_objects()->Assign(listing.objects.begin(), listing.objects.end());
  found.set_next_page(listing.next_page);
  return absl::OkStatus();
}

}  // namespace millrace::stored
