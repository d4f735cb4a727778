#include "client/admin/chunk_probe.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::admin {
namespace {

constexpr size_t kQuestionsPerTarget = 4;
constexpr int kAttemptsPerQuestion = 2;

blob::Targets::Options BackgroundOptions(const ClusterConfig& cluster) {
  blob::Targets::Options options;
  options.cluster = cluster.id;
  if (const auto key = cluster.Key(); key.ok()) options.signer = std::make_shared<Signer>(*key);
  options.background = true;
  return options;
}

}  // namespace

CopyCheck::Verdict CopyCheck::VerdictOf(int code) {
  if (code == 0) return Verdict::kGood;
  return code == ENOENT ? Verdict::kAbsent : Verdict::kBad;
}

ChunkProbe::ChunkProbe(const ClusterConfig& cluster) : targets_(BackgroundOptions(cluster)) {}

void ChunkProbe::Update(const proto::ClusterStatus& status) {
  std::map<uint32_t, Peer> peers;
  for (const auto& target : status.targets()) {
    targets_.Update(target.info());
    Peer& peer = peers[target.info().id()];
    peer.up = target.info().up();
    peer.removed = target.stage() == proto::STAGE_REMOVED;
    peer.failed = peer.up && peers_[target.info().id()].failed;
  }
  peers_ = std::move(peers);
}

std::vector<std::vector<CopyCheck*>> ChunkProbe::IntoRequests(std::span<CopyCheck* const> copies,
                                                              size_t max_ranges) {
  std::vector<std::vector<CopyCheck*>> requests;
  size_t last_bytes = 0;
  for (CopyCheck* copy : copies) {
    const size_t bytes = RoundUp(copy->length, kFrameSize);
    if (requests.empty() || requests.back().size() == max_ranges ||
        last_bytes + bytes > kMaxRequestBytes) {
      requests.emplace_back();
      last_bytes = 0;
    }
    requests.back().push_back(copy);
    last_bytes += bytes;
  }
  return requests;
}

absl::Status ChunkProbe::Check(std::span<CopyCheck> copies) {
  std::map<uint32_t, std::vector<CopyCheck*>> by_target;
  for (CopyCheck& copy : copies) {
    copy.verdict = CopyCheck::Verdict::kUnreachable;
    if (!peers_.contains(copy.target) || peers_.at(copy.target).removed) continue;
    by_target[copy.target].push_back(&copy);
  }
  for (const auto& [target, all] : by_target) {
    for (auto& some : IntoRequests(all, kMaxRequestRanges)) AskToCheck(target, std::move(some));
  }
  AskAboutOffloaded(copies);
  return AnswerAll();
}

void ChunkProbe::AskToCheck(uint32_t target, std::vector<CopyCheck*> copies) {
  Question& question = peers_.at(target).waiting.emplace_back();
  proto::ReadChunks& read = *question.request.mutable_read();
  read.set_check_only(true);
  for (const CopyCheck* copy : copies) {
    proto::ChunkRange& range = *read.add_ranges();
    range.set_blob(copy->blob);
    range.set_chunk(copy->chunk);
    range.set_offset(copy->offset);
    range.set_length(copy->length);
  }
  question.on_reply = [copies = std::move(copies)](const proto::ChunkReply& reply) {
    if (reply.range_errors_size() != std::ssize(copies)) return;
    for (int i = 0; i < std::ssize(copies); ++i)
      copies[i]->verdict = CopyCheck::VerdictOf(reply.range_errors(i));
  };
}

absl::StatusOr<std::vector<Holdings>> ChunkProbe::List(std::span<const proto::BlobRecord> blobs) {
  std::vector<Holdings> holdings(blobs.size());
  for (size_t i = 0; i < blobs.size(); ++i) {
    for (const auto& [target, peer] : peers_) {
      if (peer.can_answer()) AskToList(target, blobs[i].id(), 0, holdings[i][target]);
    }
  }
  RETURN_IF_ERROR(AnswerAll());
  return holdings;
}

void ChunkProbe::AskToList(uint32_t target, uint64_t blob, uint32_t first_chunk, Holding& holding) {
  Question& question = peers_.at(target).waiting.emplace_back();
  question.request.mutable_list()->set_blob(blob);
  question.request.mutable_list()->set_first_chunk(first_chunk);
  question.on_reply = [=, this, &holding](const proto::ChunkReply& reply) {
    if (reply.chunks().empty()) return;
    holding.chunks.insert(reply.chunks().begin(), reply.chunks().end());
    holding.generation = std::max(holding.generation, reply.generation());
    const uint32_t next = *holding.chunks.rbegin() + 1;
    if (next > first_chunk && next < kChunkNumbers) AskToList(target, blob, next, holding);
  };
}

absl::Status ChunkProbe::PingAll() {
  for (auto& [target, peer] : peers_) {
    Question& question = peer.waiting.emplace_back();
    question.request.mutable_ping();
    question.on_reply = [](const proto::ChunkReply&) {};
  }
  return AnswerAll();
}

std::vector<std::string> ChunkProbe::Silent() const {
  std::vector<std::string> labels;
  for (const auto& [target, peer] : peers_) {
    if (!peer.removed && !peer.can_answer()) labels.push_back(targets_.Label(TargetId(target)));
  }
  return labels;
}

size_t ChunkProbe::SendWaiting() {
  size_t in_flight = 0;
  for (auto& [target, peer] : peers_) {
    if (!peer.can_answer()) peer.waiting.clear();
    while (!peer.waiting.empty() && peer.waiting.front().is_pointless &&
           peer.waiting.front().is_pointless()) {
      peer.waiting.pop_front();
    }
    for (; !peer.waiting.empty() && peer.in_flight < kQuestionsPerTarget; ++peer.in_flight) {
      Question question = std::move(peer.waiting.front());
      peer.waiting.pop_front();
      proto::ChunkRequest request = question.request;
      const int attempt = question.attempt++;
      auto done = [this, target, question = std::move(question)](
                      const absl::Status& status, const proto::ChunkReply& reply) mutable {
        const std::scoped_lock lock(mutex_);
        outcomes_.push_back({target, std::move(question), status, reply});
        answered_.notify_one();
      };
      targets_.Call(TargetId(target), request, {}, attempt, std::move(done));
    }
    in_flight += peer.in_flight;
  }
  return in_flight;
}

absl::Status ChunkProbe::AnswerAll() {
  absl::Status failure;
  while (SendWaiting() > 0) {
    std::unique_lock lock(mutex_);
    answered_.wait(lock, [&] { return !outcomes_.empty(); });
    std::vector<Outcome> outcomes = std::exchange(outcomes_, {});
    lock.unlock();
    for (Outcome& outcome : outcomes) {
      Peer& peer = peers_.at(outcome.target);
      --peer.in_flight;
      if (outcome.status.ok()) {
        outcome.question.on_reply(outcome.reply);
      } else if (outcome.question.attempt < kAttemptsPerQuestion) {
        peer.waiting.push_front(std::move(outcome.question));
      } else {
        peer.failed = true;
        if (ErrnoOf(outcome.status) != EHOSTUNREACH) failure.Update(outcome.status);
      }
    }
  }
  return failure;
}

}  // namespace millrace::admin
