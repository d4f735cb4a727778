// A caller that has more than one endpoint and thread when it is busy.
//
// Each *lane* is a caller of its own. A call takes the first lane that has little in flight, so a
// client with little to do has one, and one that fills a fast network has as many as its cores
// bear.
#include <atomic>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "common/error.h"
#include "fabric/caller.h"
#include "fabric/tuning.h"

namespace millrace::fabric {
namespace {

class SpreadingCaller final : public Caller {
 public:
  SpreadingCaller(Address model, const CallerTuning& tuning, std::unique_ptr<Caller> first)
      : model_(std::move(model)), tuning_(tuning), lanes_(tuning.max_lanes) {
    lanes_.front().caller = std::move(first);
  }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size) override {
    static std::atomic<size_t> threads = 0;
    thread_local size_t const thread = threads++;
    return lanes_[thread % open_].caller->Allocate(size);
  }

  void Call(const Address& peer, std::string request, Slice data, absl::Duration patience,
            Callback done) override {
    Lane& lane = Choose();
    const size_t load = std::max(data.length, kMaxMessageSize);
    lane.load += load;
    lane.caller->Call(
        peer, std::move(request), std::move(data), patience,
        [&lane, load, done = std::move(done)](absl::StatusOr<std::string_view> reply) mutable {
          lane.load -= load;
          std::move(done)(std::move(reply));
        });
  }

 private:
  struct Lane {
    std::atomic<size_t> load = 0;
    std::unique_ptr<Caller> caller;
  };

  Lane& Choose() {
    const size_t open = open_;
    Lane* least = &lanes_.front();
    for (Lane& lane : std::span(lanes_).first(open)) {
      if (lane.load < tuning_.lane_bytes) return lane;
      if (lane.load < least->load) least = &lane;
    }
    const std::unique_lock lock(opening_, std::try_to_lock);
    if (!lock || open != open_ || open == lanes_.size() || refused_) return *least;
    absl::StatusOr<std::unique_ptr<Caller>> caller = OpenCaller(model_, tuning_);
    refused_ = !caller.ok();  // As for want of locked memory. The lanes that there are will do.
    if (refused_) return *least;
    lanes_[open].caller = *std::move(caller);
    ++open_;
    return lanes_[open];
  }

  const Address model_;
  const CallerTuning tuning_;
  std::mutex opening_;
  bool refused_ = false;  // Guarded by opening_.
  std::atomic<size_t> open_ = 1;
  std::vector<Lane> lanes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Caller>> OpenSpreadingCaller(const Address& peer,
                                                            const CallerTuning& tuning) {
  ASSIGN_OR_RETURN(std::unique_ptr<Caller> first, OpenCaller(peer, tuning));
  if (tuning.max_lanes <= 1) return first;
  return std::make_unique<SpreadingCaller>(peer, tuning, std::move(first));
}

}  // namespace millrace::fabric
