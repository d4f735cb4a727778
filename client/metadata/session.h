// A client's registration with metad: see proto/session.proto.
//
// The session numbers the calls, and sends them again on a new stream until they are answered. It
// feeds every answer and recall to the cache in the order of their arrival, whether or not anyone
// is still waiting. Its one thread reconnects, renews the leases and answers recalls; calls are
// sent by whoever makes them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "client/metadata/cache.h"
#include "client/metadata/node.h"
#include "client/metadata/rotation.h"
#include "client/metadata/stream.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/patience.h"
#include "proto/session.pb.h"

namespace millrace::client {

// Thread-safe.
class Session final : Stream::Listener {
 public:
  // None of the hooks may wait for a call.
  struct Options {
    std::string cluster;
    std::vector<HostPort> metads;
    std::string token = {};
    std::string metrics = {};  // As in proto::Hello.
    StreamOpener open_stream;

    // The inodes that are open, or nothing if that is as last time and `anyway` is false.
    std::function<std::optional<std::vector<InodeId>>(bool anyway)> list_open_files;
    std::function<void(const proto::TargetInfo&)> on_target;
    std::function<void(const proto::Pass&)> on_pass = {};  // Optional.
    std::function<void(InodeId)> on_unlocked;
    std::function<void()> on_renewal;                            // Optional.
    std::function<void()> on_sparse_packs;                       // Optional.
    std::function<void(proto::Activity&)> report_activity = {};  // Optional.
    std::function<void(const Cache::Dropped&)> on_dropped;
    // For copies that `on_dropped` cannot take back: when the last one under this lease, or under
    // any for 0, runs out. metad is not told that the lease has gone until then.
    std::function<absl::Time(InodeId lease)> copies_lapse;
  };

  struct Call;
  using CallPtr = std::shared_ptr<Call>;

  Session(Options options, Cache& cache) : options_(std::move(options)), cache_(cache) {}
  ~Session() override { Close(); }

  // Starts the session. Returns once the client is registered, or metad has refused it.
  absl::Status Connect(absl::Duration timeout);

  // Ends the registration, if metad can be reached. No hook is called after it.
  void Close();

  ClientId client();
  absl::Status CheckConnected();

  // Counts this client's registrations, from 1. What was allocated or locked under one is lost when
  // the count goes up.
  uint64_t registration() const { return registration_; }

  // Whether a power cut at metad has undone the change that was answered so.
  bool WasLost(uint64_t reboot, uint64_t position);

  // With a `registration`, the call fails with EIO rather than run under another.
  CallPtr Start(proto::Request request, uint64_t registration = 0);

  bool IsAnswered(const CallPtr& call);
  // After EINTR the call goes on, and can be awaited again. Any other result ends it.
  absl::StatusOr<Answer> Await(const CallPtr& call, Patience& patience);

  // Start and Await. A change that is interrupted or times out may still take effect.
  absl::StatusOr<Answer> Ask(proto::Request request, Patience& patience, uint64_t registration = 0);

  // For advice that needs no answer. It is dropped if too many calls are waiting.
  void Tell(proto::Request request);

  // Returns once everything that has left the cache so far has been through `on_dropped`.
  void Settle();

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class State : uint8_t { kDisconnected, kGreeting, kConnected };

  // A lease that has left the cache: recalled, or evicted if there is no `recall`.
  struct Surrender {
    InodeId lease;
    std::optional<uint64_t> recall;
  };

  void OnMessage(proto::ServerMessage& message) override;
  void OnWritten() override;
  void OnClosed(const absl::Status& why) override;

  void Run();
  void Greet(Lock& lock);
  void Attend(Lock& lock);
  void Renew(Lock& lock);
  void AddActivity(Lock& lock);
  void SendSurrenders(Lock& lock);
  absl::Time CopiesLapse(InodeId lease) const;
  void SayGoodbye(Lock& lock);

  void OnWelcome(const proto::Welcome& welcome);
  void OnRenewal(const proto::Renewal& renewal);
  void OnResponse(proto::Response& response);
  void OnRefusal(const absl::Status& refusal);
  void GiveUp(Call& call);
  void End(const absl::Status& why);        // Fails all calls, now and later. Needs mutex_.
  void FailCalls(const absl::Status& why);  // Those under way. Needs mutex_.
  bool IsLockedOut() const { return refused_ && ErrnoOf(trouble_) == EACCES; }  // Needs mutex_.

  // Writes what is waiting, unless a write is under way. It releases the lock.
  void Transmit(Lock& lock);
  std::optional<proto::ClientMessage> NextMessage();  // Needs mutex_.

  const Options options_;
  Cache& cache_;
  std::atomic<uint64_t> registration_ = 1;
  std::mutex settling_;  // Taken before mutex_.

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  State state_ = State::kDisconnected;
  Rotation rotation_{options_.metads};
  std::shared_ptr<Stream> stream_;
  ClientId client_;
  absl::Status trouble_;  // Why the last stream ended.
  absl::Status ended_;
  bool refused_ = false;
  bool stopping_ = false;

  uint64_t next_sequence_ = 1;
  std::map<uint64_t, CallPtr> unanswered_;
  uint64_t next_unsent_ = 1;  // On this stream.
  size_t in_flight_ = 0;
  bool writing_ = false;
  std::optional<proto::ClientMessage> notices_;  // What the next message carries beside requests.
  std::vector<Surrender> recalls_;               // Yet to be settled.
  std::multimap<absl::Time, Surrender> surrenders_;  // Settled, by when they may be sent.

  absl::Duration lease_;
  absl::Duration renew_interval_;
  std::optional<absl::Time> renew_sent_;           // Until it is answered.
  bool listed_open_files_ = false;                 // On this stream.
  std::map<uint64_t, uint64_t> reboot_positions_;  // Of each reboot that we have heard of.
  absl::Time activity_reported_ = Clock::Real().Now();
  uint64_t tick_ = 0;
  uint64_t targets_version_ = 0;

  std::thread thread_;
};

}  // namespace millrace::client
