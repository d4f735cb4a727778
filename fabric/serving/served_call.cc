#include "fabric/serving/served_call.h"

#include "absl/log/check.h"
#include "common/error.h"
#include "fabric/slab.h"

namespace millrace::fabric {
namespace {

// Moves the transfers into the message, if they are short and make one range at the caller.
void Inline(Job& job, Header& header) {
  if (job.transfers.empty()) return;
  Region range{.address = job.transfers.front().remote_offset};
  for (const Exchange::Transfer& transfer : job.transfers) {
    if (transfer.remote_offset != range.address + range.length) return;
    range.length += transfer.local.length;
  }
  if (range.length > kMaxInlineSize || job.body.size() + range.length > kMaxMessageSize) return;
  for (const Exchange::Transfer& transfer : job.transfers) {
    job.body.append(transfer.local.bytes().data(), transfer.local.length);
  }
  job.transfers.clear();
  header.data = range;
}

}  // namespace

Header AnswerTo(const Header& request, Kind kind) {
  return {.kind = kind, .caller = request.caller, .session = request.session, .call = request.call};
}

ServedCall::~ServedCall() {
  if (!replied_) responder_.Release(peer_, request_.header);
}

void ServedCall::Pull(std::vector<Transfer> transfers, Responder::PullCallback done) {
  CHECK(!replied_);
  if (absl::Status status = Check(transfers); !status.ok()) {
    return responder_.Defer(std::move(done), std::move(status));
  }
  Job job{.direction = Direction::kRead,
          .transfers = std::move(transfers),
          .remote = request_.header.data};
  responder_.Pull(peer_, request_.header, std::move(job), std::move(done));
}

void ServedCall::Reply(std::string reply, std::vector<Transfer> transfers) {
  CHECK(!replied_);
  replied_ = true;
  const absl::Status status =
      reply.size() > kMaxMessageSize ? Error(EMSGSIZE, "the reply is too large") : Check(transfers);
  Header header = AnswerTo(request_.header, status.ok() ? Kind::kReply : Kind::kFailure);
  Job job{.remote = request_.header.data};
  if (status.ok()) {
    job.transfers = std::move(transfers);
    job.body = std::move(reply);
    Inline(job, header);
  } else {
    header.code = static_cast<uint8_t>(ErrnoOf(status));
    job.body = status.message();
  }
  job.header = header;
  responder_.Reply(peer_, request_.header, std::move(job));
}

absl::Status ServedCall::Check(std::vector<Transfer>& transfers) const {
  std::erase_if(transfers, [](const Transfer& transfer) { return transfer.local.length == 0; });
  for (const auto& [local, remote_offset] : transfers) {
    RETURN_IF_ERROR(CheckSlice(local));
    if (remote_offset > data_size() || local.length > data_size() - remote_offset) {
      return Error(EINVAL, "a transfer lies outside the caller's data");
    }
  }
  return absl::OkStatus();
}

}  // namespace millrace::fabric
