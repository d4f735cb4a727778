#include "metad/access/token_table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/text.h"
#include "metad/store/transaction.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxTokenRecordBytes = 2 * kMaxTokenBytes;
// A target's clock may be this far behind, and it must go on hearing of the revocation.
constexpr int64_t kNanosKeptExpired = int64_t{7} * 24 * 3600 * 1'000'000'000;

}  // namespace

absl::Status TokenTable::Load() {
  const std::scoped_lock lock(mutex_);
  return store_.latest().ForEach<proto::TokenRecord>(
      Table::kTokens, [&](std::string_view key, const proto::TokenRecord& record) {
        tokens_[KeyNumber(key, 0)].record = record;
        return absl::OkStatus();
      });
}

absl::StatusOr<Bearer> TokenTable::Admit(std::string_view token) const {
  if (!key_) return Bearer();
  ASSIGN_OR_RETURN(Bearer bearer, VerifyToken(*key_, token));
  RETURN_IF_ERROR(CheckInForce(bearer));
  return bearer;
}

absl::Status TokenTable::CheckInForce(const Bearer& bearer) const {
  if (bearer.expires != 0 && HasExpired(bearer.expires, clock_.WallNanos())) return TokenExpired();
  if (bearer.serial == 0) return absl::OkStatus();
  const std::shared_lock lock(mutex_);
  const auto found = tokens_.find(bearer.serial);
  if (found == tokens_.end()) {
    return Error(EACCES, "metad has no record of the token, as after a restore: ask for a new one");
  }
  return found->second.record.revoked() ? TokenRevoked() : absl::OkStatus();
}

std::string TokenTable::DigestOf(std::string_view token) const {
  return key_ ? HmacSha256(key_->SecretFor("digests"), token) : "";
}

std::shared_ptr<TokenTable::Intake> TokenTable::IntakeOf(const Bearer& bearer) const {
  const std::shared_lock lock(mutex_);
  const auto found = tokens_.find(bearer.serial);
  const auto& intakes = found == tokens_.end() ? administrators_intakes_ : found->second.intakes;
  return {intakes, &(*intakes)[bearer.user ? 1 + (bearer.user->uid() % (intakes->size() - 1)) : 0]};
}

std::string TokenTable::NameOf(uint64_t serial) const {
  const std::shared_lock lock(mutex_);
  const auto found = tokens_.find(serial);
  return found == tokens_.end() ? "" : found->second.record.name();
}

bool TokenTable::IsInForce(const proto::TokenRecord& record) const {
  return !record.revoked() && !HasExpired(record.claims().expires(), clock_.WallNanos());
}

absl::Status TokenTable::Save(const proto::TokenRecord& record) {
  Transaction transaction(store_);
  transaction.Put(Key(Table::kTokens, record.claims().serial()), record);
  RETURN_IF_ERROR(transaction.Commit());
  tokens_[record.claims().serial()].record = record;
  return absl::OkStatus();
}

absl::Status TokenTable::MakeRoom() {
  const int64_t long_ago = clock_.WallNanos() - kNanosKeptExpired;
  const auto is_forgotten = [&](const auto& token) {
    return HasExpired(token.second.record.claims().expires(), long_ago);
  };
  Transaction transaction(store_);
  for (const auto& token : tokens_) {
    if (is_forgotten(token)) transaction.Delete(Key(Table::kTokens, token.first));
  }
  RETURN_IF_ERROR(transaction.Commit());
  std::erase_if(tokens_, is_forgotten);
  if (tokens_.size() < kMaxTokens) return absl::OkStatus();
  return Error(ENOSPC, absl::StrCat("a cluster keeps ", kMaxTokens,
                                    " tokens at most, each until a week after it has expired"));
}

absl::Status TokenTable::Add(proto::TokenRecord record) {
  if (!key_) return Error(ENOTSUP, "this cluster is an insecure one, and has no tokens");
  if (record.claims().serial() == 0 || record.name().empty() ||
      record.name().size() > kMaxNameLength || record.ByteSizeLong() > kMaxTokenRecordBytes) {
    return Error(EINVAL, "the token has no serial or no name, or is too long");
  }
  const std::scoped_lock lock(mutex_);
  if (tokens_.contains(record.claims().serial())) return absl::OkStatus();
  for (const auto& [serial, other] : tokens_) {
    if (other.record.name() == record.name() && IsInForce(other.record)) {
      return Error(EEXIST, absl::StrCat("there is already a token named ", Quote(record.name()),
                                        ": revoke it, or choose another name"));
    }
  }
  RETURN_IF_ERROR(MakeRoom());
  record.set_created(clock_.WallNanos() / 1'000'000'000);
  return Save(record);
}

absl::Status TokenTable::Revoke(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  bool found = false;
  for (const auto& [serial, token] : tokens_) {
    if (token.record.name() != name) continue;
    found = true;
    proto::TokenRecord record = token.record;
    record.set_revoked(true);
    RETURN_IF_ERROR(Save(record));
    ++version_;
  }
  if (found) return absl::OkStatus();
  return Error(ENOENT,
               absl::StrCat("there is no token named ", Quote(name.substr(0, kMaxNameLength)),
                            ": see `millrace token list`"));
}

std::vector<proto::TokenRecord> TokenTable::List() const {
  const std::shared_lock lock(mutex_);
  std::vector<proto::TokenRecord> records;
  records.reserve(tokens_.size());
  for (const auto& [serial, token] : tokens_) {
    proto::TokenRecord& record = records.emplace_back(token.record);
    if (record.claims().has_user()) record.mutable_claims()->mutable_user()->clear_groups();
  }
  std::ranges::sort(records, {}, [](const proto::TokenRecord& record) {
    return std::pair<uint64_t, std::string_view>(record.created(), record.name());
  });
  return records;
}

void TokenTable::TellRevocations(uint64_t known_version, proto::HeartbeatReply& reply) const {
  const std::shared_lock lock(mutex_);
  reply.set_revocations_version(version_);
  if (known_version == version_) return;
  for (const auto& [serial, token] : tokens_) {
    if (token.record.revoked()) reply.add_revoked(serial);
  }
}

}  // namespace millrace::metad
