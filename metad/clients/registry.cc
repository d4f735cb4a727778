#include "metad/clients/registry.h"

#include <spdlog/spdlog.h>

#include <ranges>

#include "common/host_port.h"
#include "common/text.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxDescription = 256;
constexpr size_t kMaxClientsOfToken = Registry::kMaxClients / 2;

}  // namespace

absl::Status Registry::Load() {
  const std::lock_guard lock(mutex_);
  const View& view = store_.latest();
  RETURN_IF_ERROR(view.Find(Key(Table::kSingles, Single::kLastClient), last_id_).status());
  RETURN_IF_ERROR(view.ForEach<proto::ClientRecord>(
      Table::kClients, [&](std::string_view key, const proto::ClientRecord& record) {
        const ClientId id(KeyNumber(key, 0));
        clients_[id] = {.registration = std::make_shared<Registration>(id, clock_.Now()),
                        .record = record};
        holdings_.leases.AddEarlierClient(id, absl::Milliseconds(record.lease_ms()));
        holdings_.open_files.AddClient(id, /*is_new=*/false);
        return absl::OkStatus();
      }));
  return view.ForEach<proto::Response>(
      Table::kOutcomes, [&](std::string_view key, const proto::Response& outcome) {
        const auto client = clients_.find(ClientId(KeyNumber(key, 0)));
        if (client == clients_.end()) return Damaged(key);
        return client->second.registration->LoadOutcome(key, outcome);
      });
}

absl::StatusOr<std::shared_ptr<Registration>> Registry::FindOrRegister(const proto::Hello& hello,
                                                                       const TokenMark& token) {
  const bool is_new = hello.client() == 0;
  const ClientId id(is_new ? static_cast<uint64_t>(last_id_.value()) + 1 : hello.client());
  const auto lease_ms = static_cast<uint32_t>(absl::ToInt64Milliseconds(lease_));
  Transaction transaction(store_);
  Entry entry;
  if (is_new) {
    if (clients_.size() >= kMaxClients) return Error(EUSERS, "the cluster has too many clients");
    const auto shares_token = [&](const auto& other) {
      return other.second.record.token_serial() == token.serial;
    };
    if (token.serial != 0 && clients_.size() >= kMaxClientsOfToken &&
        std::cmp_greater_equal(std::ranges::count_if(clients_, shares_token), kMaxClientsOfToken)) {
      return Error(EUSERS, "the token has too many clients");
    }
    entry.registration = std::make_shared<Registration>(id, clock_.Now());
    entry.record.set_description(hello.description().substr(0, kMaxDescription));
    entry.record.set_version(hello.version().substr(0, kMaxDescription));
    entry.record.set_token_serial(token.serial);
    entry.record.set_token_digest(token.digest);
    last_id_.set_value(static_cast<int64_t>(id.value()));
    transaction.Put(Key(Table::kSingles, Single::kLastClient), last_id_);
  } else {
    const auto found = clients_.find(id);
    if (found == clients_.end()) return RegistrationEnded();
    entry = found->second;
    if (entry.record.token_digest() != token.digest) {
      return Error(EACCES, "that registration was made with another token");
    }
    if (entry.record.lease_ms() == lease_ms) return entry.registration;
  }

  // The next metad must know for how long this client may go on trusting its cache.
  entry.record.set_lease_ms(lease_ms);
  transaction.Put(Key(Table::kClients, id), entry.record);
  if (const absl::Status stored = transaction.Commit(); !stored.ok()) {
    return Error(EAGAIN, stored.message());
  }
  if (is_new) {
    holdings_.open_files.AddClient(id, /*is_new=*/true);
    spdlog::debug("client {} is {}", id, Quote(entry.record.description()));
  }
  clients_[id] = entry;
  return entry.registration;
}

absl::StatusOr<std::shared_ptr<Registration>> Registry::Greet(
    const proto::Hello& hello, const TokenMark& token, const std::shared_ptr<Outbox>& stream) {
  std::unique_lock lock(mutex_);
  ASSIGN_OR_RETURN(std::shared_ptr<Registration> registration, FindOrRegister(hello, token));
  if (!registration->Attach(stream, clock_.Now())) return RegistrationEnded();
  clients_.at(registration->id()).metrics = AddressOrNothing(hello.metrics());
  const Resumptions resumptions = holdings_.leases.Attach(registration->id(), stream);
  lock.unlock();
  for (const auto& resume : resumptions) resume();
  return registration;
}

void Registry::End(Registration& registration, const absl::Status& reason) {
  const ClientId id = registration.id();
  std::shared_ptr<Outbox> stream;
  Resumptions resumptions;
  {
    const std::lock_guard lock(mutex_);
    const auto entry = clients_.find(id);
    if (entry == clients_.end()) return;
    Transaction transaction(store_);
    stream = registration.End(transaction);
    resumptions = holdings_.leases.Remove(id);
    holdings_.views.CloseAll(id);
    transaction.Delete(Key(Table::kClients, id));
    holdings_.locks.DropAll(transaction, id);
    holdings_.blobs.AbandonAll(transaction, id);
    if (transaction.Commit().ok()) {
      if (!reason.ok()) {
        spdlog::warn("client {} ({}) fell silent, and its registration has ended", id,
                     Quote(entry->second.record.description()));
      }
      holdings_.open_files.RemoveClient(id);
      clients_.erase(entry);
    }
  }
  if (stream != nullptr) stream->Close(reason);
  for (const auto& resume : resumptions) resume();
}

void Registry::EndSilent(absl::Duration timeout) {
  std::vector<std::shared_ptr<Registration>> all;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, entry] : clients_) all.push_back(entry.registration);
  }
  const absl::Duration since = clock_.Now() - timeout;
  for (const auto& registration : all) {
    if (!holdings_.leases.MayStillCache(registration->id()) && registration->EndIfSilent(since)) {
      End(*registration, RegistrationEnded());
    }
  }
}

std::vector<Registry::Listed> Registry::List(size_t limit) const {
  const std::lock_guard lock(mutex_);
  std::vector<Listed> records;
  for (const auto& [id, entry] : clients_ | std::views::take(limit)) {
    records.emplace_back(id, entry.record, entry.metrics);
  }
  return records;
}

size_t Registry::size() const {
  const std::lock_guard lock(mutex_);
  return clients_.size();
}

}  // namespace millrace::metad
