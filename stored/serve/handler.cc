#include "stored/serve/handler.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stored/serve/offloaded.h"
#include "stored/serve/read.h"
#include "stored/serve/request.h"
#include "stored/serve/write.h"
#include "stored/tier/tiers.h"

namespace millrace::stored {
namespace {

std::string ListChunks(const Index& index, const ChunkKey& first) {
  constexpr size_t kMaxListed = 4096;
  std::vector<uint32_t> chunks;
  uint32_t generation = 0;
  const absl::Status status =
      index.Scan(first, first.blob, [&](const ChunkKey& key, const ChunkRecord& record) {
        chunks.push_back(key.chunk);
        generation = std::max(generation, record.generation);
        return chunks.size() < kMaxListed;
      });
  return status.ok() ? EncodeListReply(chunks, generation) : EncodeReply(status);
}

class Handler final : public fabric::Handler {
 public:
  Handler(const Service& service, fabric::Worker& worker)
      : service_(service), worker_(worker), queue_(service.store.drive().OpenQueue()) {
    if (queue_.ok()) {
      worker.Watch(queue().fd(), [this] { queue().Reap(); });
    } else {
      service.complaints.Raise(Topic::kRead, std::string(queue_.status().message()));
    }
  }

  ~Handler() override {
    if (queue_.ok()) queue().Drain();
  }

  void Handle(std::unique_ptr<fabric::Exchange> exchange) override {
    absl::StatusOr<Request> request =
        ParseRequest(exchange->request(), exchange->data_size(), service_.identity);
    if (!request.ok() || !queue_.ok()) {
      service_.observations.traffic().refused.Add();
      exchange->Reply(EncodeReply(request.ok() ? queue_.status() : request.status()));
      return;
    }
    if (request->is_for_client) service_.observations.NoteClient();
    if (const auto* list = std::get_if<ListRequest>(&request->operation)) {
      exchange->Reply(ListChunks(service_.store.index(), list->first));
    } else if (const auto* read = std::get_if<ReadRequest>(&request->operation)) {
      if (request->is_for_client) NoteReads(*read);
      ServeRead(service_, queue(), *read, std::move(exchange));
    } else if (auto* write = std::get_if<WriteRequest>(&request->operation)) {
      ServeWrite(service_, worker_, std::move(*write), std::move(exchange));
    } else if (auto* tier = std::get_if<TierRequest>(&request->operation)) {
      ServeOffloaded(service_, worker_, std::move(*tier), std::move(exchange));
    } else {
      exchange->Reply(EncodeReply(absl::OkStatus()));
    }
  }

  void Flush() override {
    if (queue_.ok()) queue().Submit();
  }

 private:
  IoQueue& queue() const { return **queue_; }

  void NoteReads(const ReadRequest& read) const {
    if (service_.tiers == nullptr || !service_.tiers->log.wants_reads()) return;
    std::vector<BlobId> blobs;
    for (const ReadRequest::Range& range : read.ranges) {
      if (blobs.empty() || blobs.back() != range.key.blob) blobs.push_back(range.key.blob);
    }
    service_.tiers->log.NoteReads(blobs);
  }

  const Service& service_;
  fabric::Worker& worker_;
  const absl::StatusOr<std::unique_ptr<IoQueue>> queue_;
};

}  // namespace

std::unique_ptr<fabric::Handler> MakeHandler(const Service& service, fabric::Worker& worker) {
  return std::make_unique<Handler>(service, worker);
}

}  // namespace millrace::stored
