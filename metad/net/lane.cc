#include "metad/net/lane.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <optional>

#include "common/error.h"
#include "common/limits.h"
#include "common/message_socket.h"
#include "common/spinner.h"
#include "metad/net/parse_cost.h"
#include "metad/session.h"

namespace millrace::metad {
namespace {

// While calls follow one another this closely, the lane waits a moment for the next before it
// sleeps.
constexpr absl::Duration kBackToBack = absl::Microseconds(250);
constexpr absl::Duration kStayAwake = absl::Microseconds(100);

constexpr uint32_t kLargestGreeting = 16 * kKiB;
constexpr size_t kMostUngreeted = 512;
constexpr absl::Duration kTimeToGreet = absl::Seconds(1);
constexpr size_t kMaxParseCost = 128 * kMiB;

thread_local const Lane* current_lane = nullptr;

}  // namespace

// Any thread may ask something of it. It reports to its session on the lane's thread.
class Lane::Connection final : public Transport, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Lane& lane, UniqueFd socket, const TlsContext* tls)
      : lane_(lane),
        socket_(std::move(socket)),
        session_(std::make_shared<Session>(lane.core_, *this)),
        encrypted_(tls != nullptr) {
    if (encrypted_) socket_.Encrypt(*tls);
  }

  void StartRead() override {
    Change([&] { wants_message_ = true; });
  }

  void StartWrite(const proto::ServerMessage& message) override {
    Change([&] {
      socket_.Queue(message);
      // The thread that commits to etcd has all clients' answers, and must get on with the next.
      sending_ = is_gated_ && current_lane != &lane_;
      if (!sending_) Send();
    });
  }

  void Finish() override {
    Change([&] { finished_ = true; });
  }

  // The rest belong to the lane's thread.
  int fd() const { return socket_.fd(); }
  bool is_finished() {
    const std::lock_guard lock(mutex_);
    return finished_;
  }
  bool has_greeted() const { return session_->has_greeted(); }
  void NoteReadable() { readable_ = true; }
  void Break() {
    shutdown(fd(), SHUT_RDWR);
    session_->OnBroken();
  }

  // Takes one message at most, so that no client keeps the others waiting.
  void Attend() {
    std::unique_lock lock(mutex_);
    if (sending_) Send();
    const std::optional<bool> written = std::exchange(written_, std::nullopt);
    const bool reads = wants_message_ && readable_;
    lock.unlock();
    if (written) session_->OnWritten(*written);
    if (reads) Receive();
  }

 private:
  template <typename Edit>
  void Change(Edit edit) {
    ConnectionPtr self = shared_from_this();
    const std::lock_guard lock(mutex_);  // Keeps the lane from ending us, and so itself, meanwhile.
    edit();
    lane_.Schedule(self);
  }

  void Send() {  // Needs mutex_.
    const absl::StatusOr<bool> sent = socket_.Flush();
    sending_ = sent.ok() && !*sent;
    if (!sending_) written_ = sent.ok();
  }

  void Receive() {
    // Whoever has not said Hello gets little memory.
    const absl::StatusOr<std::optional<std::string_view>> bytes =
        socket_.Receive(has_greeted() ? kMaxMessageBytes : kLargestGreeting);
    readable_ = bytes.ok() && bytes->has_value();
    if (ErrnoOf(bytes.status()) == EMSGSIZE) return session_->OnEndOfMessages(bytes.status());
    if (!bytes.ok() || (!readable_ && !session_->Afford(socket_.bytes_awaited()))) return Break();
    if (!readable_) return;
    {
      const std::lock_guard lock(mutex_);
      wants_message_ = false;
    }
    Deliver(bytes->value_or(""));
  }

  void Deliver(std::string_view bytes) {
    if (!encrypted_ && lane_.core_.options().key) {
      return session_->OnEndOfMessages(
          Error(EACCES, "the cluster wants a token: use a file from `millrace token create`"));
    }
    const size_t cost = bytes.size() <= kLargestGreeting
                            ? 0
                            : ParseCost(bytes, *proto::ClientMessage::descriptor());
    if (cost > kMaxParseCost) {
      return session_->OnEndOfMessages(Error(EMSGSIZE, "a message has too many parts"));
    }
    if (!session_->Afford(bytes.size() + cost)) return Break();
    proto::ClientMessage message;
    if (message.ParseFromString(bytes)) return session_->OnMessage(std::move(message));
    session_->OnEndOfMessages(Error(EBADMSG, "metad cannot parse the client's message"));
  }

  Lane& lane_;
  MessageSocket socket_;  // Its sending side is guarded by mutex_.
  const std::shared_ptr<Session> session_;
  const bool encrypted_;
  const bool is_gated_ = lane_.core_.tables().store.journal().is_shared();
  bool readable_ = true;

  std::mutex mutex_;  // Guards all below.
  bool wants_message_ = true;
  bool sending_ = false;
  std::optional<bool> written_;  // How the last write ended, until the session has heard.
  bool finished_ = false;
};

absl::StatusOr<std::unique_ptr<Lane>> Lane::Start(Core& core) {
  std::unique_ptr<Lane> lane(new Lane(core));
  lane->epoll_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  lane->wake_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (epoll_ctl(lane->epoll_.get(), EPOLL_CTL_ADD, lane->wake_.get(), &event) != 0) {
    return SystemError("cannot wait for clients");
  }
  lane->thread_ = std::thread(&Lane::Run, lane.get());
  return lane;
}

Lane::~Lane() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void Lane::Adopt(UniqueFd socket, const TlsContext* tls) {
  Schedule(std::make_shared<Connection>(*this, std::move(socket), tls));
}

void Lane::Schedule(ConnectionPtr connection) {
  const std::lock_guard lock(mutex_);
  if (ready_.empty() || ready_.back() != connection) ready_.push_back(std::move(connection));
  if (std::exchange(asleep_, false)) eventfd_write(wake_.get(), 1);
}

void Lane::Attend(const ConnectionPtr& connection) {
  if (connection->is_finished()) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection->fd(), nullptr);
    shutdown(connection->fd(), SHUT_WR);
    connections_.erase(connection.get());
    return;
  }
  if (connections_.try_emplace(connection.get(), connection).second) {
    epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.ptr = connection.get()}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, connection->fd(), &event) != 0) connection->Break();
    NoteStranger(connection);
  }
  connection->Attend();
}

// With too many, the oldest goes if it has had its chance, and else the newest, which will be back.
void Lane::NoteStranger(const ConnectionPtr& connection) {
  const absl::Time now = Clock::Real().Now();
  if (strangers_.size() >= kMostUngreeted) {
    std::erase_if(strangers_, [](const auto& stranger) {
      const ConnectionPtr known = stranger.second.lock();
      return known == nullptr || known->has_greeted();
    });
  }
  if (strangers_.size() >= kMostUngreeted) {
    if (now - strangers_.front().first < kTimeToGreet) return connection->Break();
    if (const ConnectionPtr oldest = strangers_.front().second.lock()) oldest->Break();
    strangers_.pop_front();
  }
  strangers_.emplace_back(now, connection);
}

void Lane::Run() {
  pthread_setname_np(pthread_self(), "lane");
  current_lane = this;
  std::array<epoll_event, 64> events{};
  std::vector<ConnectionPtr> turn;
  Spinner spinner;
  absl::Time last_event = absl::InfinitePast();
  absl::Time awake_until = absl::InfinitePast();
  for (std::unique_lock lock(mutex_); !stopping_ || !connections_.empty(); lock.lock()) {
    bool sleeps = ready_.empty() && !stopping_;
    if (const absl::Time now = Clock::Real().Now(); sleeps && now < awake_until) {
      lock.unlock();
      sleeps = !spinner.Spin(now);
      lock.lock();
    }
    asleep_ = sleeps && ready_.empty() && !stopping_;
    const int timeout = asleep_ ? -1 : 0;
    lock.unlock();
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
    lock.lock();
    asleep_ = false;
    turn.swap(ready_);
    const bool stopping = stopping_;
    lock.unlock();

    for (int i = 0; i < count; ++i) {
      auto* const connection = static_cast<Connection*>(events[i].data.ptr);
      if (connection == nullptr) continue;
      connection->NoteReadable();
      turn.push_back(connections_.at(connection));
    }
    for (const ConnectionPtr& connection : turn) Attend(connection);
    turn.clear();
    if (count > 0) {
      const absl::Time now = Clock::Real().Now();
      if (now - std::exchange(last_event, now) < kBackToBack) awake_until = now + kStayAwake;
    }
    if (!stopping) continue;
    for (const auto& [key, connection] : connections_) connection->Break();
  }
}

}  // namespace millrace::metad
