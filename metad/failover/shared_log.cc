#include "metad/failover/shared_log.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::metad {
namespace {

using etcdserverpb::TxnRequest;
using etcdserverpb::TxnResponse;

void SetRange(etcdserverpb::KeyRange& range, std::string key, std::string end) {
  range.set_key(std::move(key));
  range.set_end(std::move(end));
}

void AddPut(TxnRequest& txn, std::string key, const google::protobuf::MessageLite& value) {
  etcdserverpb::PutRequest& put = *txn.add_success()->mutable_put();
  put.set_key(std::move(key));
  put.set_value(value.SerializeAsString());
}

absl::Status DamagedOnEtcd(std::string_view key) {
  return Error(EBADMSG, absl::StrCat("etcd's key ", Quote(key), " is damaged"));
}

}  // namespace

SharedLog::SharedLog(Etcd& etcd, std::string_view cluster)
    : etcd_(etcd), prefix_(absl::StrCat("/millrace/", cluster, "/")) {}

std::string SharedLog::EntryKey(uint64_t number) const {
  return absl::StrCat(prefix_, "entries/", absl::Dec(number, absl::kZeroPad20));
}

absl::StatusOr<etcdserverpb::ResponseOp::Found> SharedLog::Get(std::string key, std::string end) {
  TxnRequest txn;
  SetRange(*txn.add_success()->mutable_get(), std::move(key), std::move(end));
  ASSIGN_OR_RETURN(TxnResponse response, etcd_.Txn(txn));
  if (response.responses_size() != 1) return Error(EPROTO, "etcd's answer is incomplete");
  return std::move(*response.mutable_responses(0)->mutable_get());
}

absl::StatusOr<std::string> SharedLog::ReadHead() {
  ASSIGN_OR_RETURN(const auto found, Get(prefix_ + "head", ""));
  return found.pairs().empty() ? "" : found.pairs(0).value();
}

absl::StatusOr<SharedLog::Swapped> SharedLog::Swap(const std::string& expected,
                                                   const proto::JournalHead& head,
                                                   const Change& change) {
  const std::string key = prefix_ + "head";
  TxnRequest txn;
  etcdserverpb::Compare& unchanged = *txn.add_compare();
  unchanged.set_key(key);
  if (expected.empty()) {
    unchanged.set_version(0);
  } else {
    unchanged.set_target(etcdserverpb::Compare::VALUE);
    unchanged.set_value(expected);
  }
  AddPut(txn, key, head);
  if (change.append != nullptr) AddPut(txn, EntryKey(head.last_entry()), *change.append);
  if (change.trim) {
    SetRange(*txn.add_success()->mutable_erase(), EntryKey(0),
             EntryKey(head.trimmed().entry() + 1));
  }
  if (change.clear) {
    SetRange(*txn.add_success()->mutable_erase(), prefix_ + "entries/", prefix_ + "entries0");
    SetRange(*txn.add_success()->mutable_erase(), prefix_ + "members/", prefix_ + "members0");
  }
  txn.add_failure()->mutable_get()->set_key(key);

  ASSIGN_OR_RETURN(const TxnResponse response, etcd_.Txn(txn));
  if (response.succeeded()) return Swapped::kNow;
  const bool is_ours = response.responses_size() == 1 &&
                       response.responses(0).get().pairs_size() == 1 &&
                       response.responses(0).get().pairs(0).value() == txn.success(0).put().value();
  return is_ours ? Swapped::kEarlier : Swapped::kLost;
}

absl::StatusOr<std::vector<proto::JournalEntry>> SharedLog::ReadEntries(uint64_t after,
                                                                        uint64_t last) {
  ASSIGN_OR_RETURN(const auto found, Get(EntryKey(after + 1), EntryKey(last + 1)));
  std::vector<proto::JournalEntry> entries;
  for (const etcdserverpb::KeyValue& pair : found.pairs()) {
    if (pair.key() != EntryKey(after + 1 + entries.size())) break;
    if (!entries.emplace_back().ParseFromString(pair.value())) return DamagedOnEtcd(pair.key());
  }
  return entries;
}

absl::Status SharedLog::WriteMember(std::string_view name, const proto::JournalMember& member) {
  TxnRequest txn;
  AddPut(txn, absl::StrCat(prefix_, "members/", name), member);
  return etcd_.Txn(txn).status();
}

absl::StatusOr<std::vector<proto::JournalMember>> SharedLog::ReadMembers() {
  ASSIGN_OR_RETURN(const auto found, Get(prefix_ + "members/", prefix_ + "members0"));
  std::vector<proto::JournalMember> members;
  for (const etcdserverpb::KeyValue& pair : found.pairs()) {
    if (!members.emplace_back().ParseFromString(pair.value())) return DamagedOnEtcd(pair.key());
  }
  return members;
}

absl::Status SharedLog::Compact() {
  ASSIGN_OR_RETURN(const TxnResponse now, etcd_.Txn({}));
  const int64_t revision = std::exchange(revision_to_compact_, now.header().revision());
  return revision == 0 ? absl::OkStatus() : etcd_.Compact(revision);
}

}  // namespace millrace::metad
