// The part of ChunkProbe that asks about tiers, through any target.

#include <utility>

#include "client/admin/chunk_probe.h"
#include "common/error.h"

namespace millrace::admin {
namespace {

constexpr size_t kRangesPerTierCheck = 64;  // Each may be a request to S3.
// After so many questions in a row that got nowhere, a tier is not asked again.
constexpr int kMaxFruitless = 16;

}  // namespace

uint32_t ChunkProbe::NextGateway() {
  auto peer = peers_.upper_bound(last_gateway_);
  for (size_t tried = 0; tried < peers_.size(); ++tried, ++peer) {
    if (peer == peers_.end()) peer = peers_.begin();
    if (peer->second.can_answer()) return last_gateway_ = peer->first;
  }
  return 0;
}

void ChunkProbe::AskAboutOffloaded(std::span<CopyCheck> copies) {
  std::map<uint64_t, std::vector<CopyCheck*>> by_tier;
  for (CopyCheck& copy : copies) {
    if (copy.offloaded != nullptr) by_tier[copy.offloaded->tier().tier()].push_back(&copy);
  }
  for (const auto& [tier, all] : by_tier) {
    for (auto& some : IntoRequests(all, kRangesPerTierCheck)) AskToCheckTier(std::move(some));
  }
}

void ChunkProbe::AskToCheckTier(std::vector<CopyCheck*> copies) {
  const uint32_t target = NextGateway();
  if (target == 0) return;
  const uint64_t tier = copies.front()->offloaded->tier().tier();
  Question& question = peers_.at(target).waiting.emplace_back();
  proto::ReadTier& read = *question.request.mutable_read_tier();
  read.set_check_only(true);
  for (const CopyCheck* copy : copies) {
    const proto::BlobRecord& blob = *copy->offloaded;
    proto::ReadTier::Range& range = *read.add_ranges();
    range.set_blob(blob.id());
    range.set_blob_size(blob.size());
    *range.mutable_place() = blob.tier();
    range.set_offset((copy->chunk * blob.chunk_size()) + copy->offset);
    range.set_length(copy->length);
  }
  question.is_pointless = [this, tier] { return fruitless_[tier] >= kMaxFruitless; };
  question.on_reply = [this, tier, copies = std::move(copies)](const proto::ChunkReply& reply) {
    if (reply.range_errors_size() != std::ssize(copies)) return;
    ++fruitless_[tier];
    for (int i = 0; i < std::ssize(copies); ++i) {
      const int code = reply.range_errors(i);
      if (code != 0) tier_failures_[tier] = reply.tier_failure();
      if (code == EAGAIN) continue;
      copies[i]->verdict = CopyCheck::VerdictOf(code);
      fruitless_[tier] = 0;
    }
  };
}

absl::StatusOr<std::vector<proto::ChunkReply>> ChunkProbe::Search(
    std::span<const proto::SearchTier> questions) {
  proto::ChunkReply unanswered;
  unanswered.set_tier_failure("no target answers");
  std::vector<proto::ChunkReply> replies(questions.size(), unanswered);
  for (int attempt = 0; attempt < 2; ++attempt) {
    for (size_t i = 0; i < questions.size(); ++i) {
      const uint32_t target = replies[i].tier_failure().empty() ? 0 : NextGateway();
      if (target == 0) continue;
      Question& question = peers_.at(target).waiting.emplace_back();
      *question.request.mutable_search_tier() = questions[i];
      question.on_reply = [&replies, i](const proto::ChunkReply& reply) { replies[i] = reply; };
    }
    RETURN_IF_ERROR(AnswerAll());
  }
  return replies;
}

}  // namespace millrace::admin
