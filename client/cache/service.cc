#include "client/cache/service.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/checksum.h"
#include "common/error.h"

namespace millrace::cache {
namespace {

constexpr uint64_t kMaxServedBytes = 512 * kMiB;
constexpr size_t kMaxKnownRecords = 1 << 18;
constexpr uint32_t kLastAttempt = 16;
// Whoever asks has the records, and can do without us while metad is away.
constexpr absl::Duration kWaitForRecords = absl::Milliseconds(500);
constexpr absl::Duration kHedgeAfter = absl::Milliseconds(100);

// One range for each part.
absl::StatusOr<PartedRead::Plan> PlanOf(const Question& question) {
  if (question.count > kMaxQuestionParts) return Error(EINVAL);
  PartedRead::Plan plan;
  uint64_t bytes = 0;
  for (const Question::Wanted& wanted : std::span(question.parts).first(question.count)) {
    const Part part{
        .blob = BlobId(wanted.blob),
        .offset = wanted.offset,
        .length = wanted.length,
        .grant = {.begin = wanted.grant_begin, .end = wanted.grant_end, .tag = wanted.grant_tag}};
    bytes += part.length;
    if (!part.IsWellFormed() || bytes > kMaxQuestionBytes) return Error(EINVAL);
    plan.first_item.push_back(plan.items.size());
    plan.items.push_back({.part = part});
  }
  plan.first_item.push_back(plan.items.size());
  return plan;
}

}  // namespace

std::vector<std::span<const char>> Service::Served::Slice(uint64_t offset, uint64_t length) const {
  std::vector<std::span<const char>> slice;
  for (std::span<const char> piece : pieces) {
    const uint64_t skipped = std::min<uint64_t>(offset, piece.size());
    piece = piece.subspan(skipped, std::min(length, piece.size() - skipped));
    if (!piece.empty()) slice.push_back(piece);
    offset -= skipped;
    length -= piece.size();
  }
  return slice;
}

Service::Service(std::shared_ptr<Store> store, std::string_view cluster, blob::Targets& targets,
                 client::Session& session)
    : store_(std::move(store)),
      cluster_(Fingerprint64(0, cluster)),
      targets_(targets),
      session_(session),
      memory_(kMaxServedBytes) {}

absl::StatusOr<std::shared_ptr<const Service::Served>> Service::Ask(const Question& question,
                                                                    Patience& patience,
                                                                    Reply& reply) {
  if (question.cluster != cluster_) return Error(EXDEV);
  ASSIGN_OR_RETURN(PartedRead::Plan plan, PlanOf(question));
  reply = {};
  auto served = std::make_shared<Served>();
  if (question.count == 0) {
    reply.warming_since = store_->BeginWarming();
    return served;
  }
  if (memory_.Spent()) return Error(EAGAIN);
  uint64_t memory = 0;
  for (const auto& item : plan.items) memory += item.part.frames_end() - item.part.frames_begin();
  served->charge = {memory_, memory};

  served->owner = std::make_unique<LocalRead>(
      *store_, targets_, std::move(plan), std::min(question.attempt, kLastAttempt),
      Access{.doubted = true, .warming_since = question.warming_since},
      [&](std::span<PartedRead::Item* const> items) { FindRecords(items, patience); });
  LocalRead& read = *served->owner;
  if (!read.AwaitFor(kHedgeAfter)) read.Hedge();
  RETURN_IF_ERROR(read.Await(patience));

  reply.refusal = ErrnoOf(read.refusal());
  for (size_t i = 0; i < question.count; ++i) {
    const size_t before = served->pieces.size();
    if (read.Collect(i, served->pieces).ok()) {
      reply.served[i] = 1;
      served->size += question.parts[i].length;
      continue;
    }
    served->pieces.resize(before);
    const std::scoped_lock lock(mutex_);
    records_.erase(BlobId(question.parts[i].blob));  // It may have moved.
  }
  return served;
}

void Service::FindRecords(std::span<PartedRead::Item* const> items, const Patience& patience) {
  std::set<uint64_t> unknown;
  const auto look_up = [&] {
    for (PartedRead::Item* item : items) {
      if (const auto known = records_.find(item->part.blob); known != records_.end()) {
        item->record = known->second;
      } else {
        unknown.insert(item->part.blob.value());
      }
    }
  };
  std::unique_lock lock(mutex_);
  look_up();
  if (unknown.empty()) return;
  lock.unlock();
  proto::Request request;
  request.mutable_get_blobs()->mutable_blobs()->Assign(unknown.begin(), unknown.end());
  Patience briefly = patience.Renewed(kWaitForRecords);
  const absl::StatusOr<client::Answer> answer = session_.Ask(std::move(request), briefly);
  if (!answer.ok()) return;
  lock.lock();
  if (records_.size() > kMaxKnownRecords) records_.clear();
  for (const proto::BlobRecord& record : answer->response.blobs()) {
    if (absl::StatusOr<blob::Blob> blob = blob::Blob::FromProto(record); blob.ok()) {
      records_[BlobId(record.id())] = std::make_shared<const blob::Blob>(*std::move(blob));
    }
  }
  look_up();
}

std::string Service::DescribeStats() const {
  const Store::Stats stats = store_->stats();
  return absl::StrCat("capacity_bytes = ", stats.capacity_bytes,
                      "\nused_bytes = ", stats.used_bytes, "\nhits = ", stats.hits,
                      "\nmisses = ", stats.misses, "\nhit_bytes = ", stats.hit_bytes,
                      "\nmiss_bytes = ", stats.miss_bytes, "\n");
}

}  // namespace millrace::cache
