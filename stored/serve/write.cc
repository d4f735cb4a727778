#include "stored/serve/write.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/checksum.h"
#include "common/error.h"

namespace millrace::stored {
namespace {

struct Upload {
  std::unique_ptr<fabric::Exchange> exchange;
  std::shared_ptr<fabric::Buffer> buffer;
  Write write;
  uint64_t start_micros = monitoring::NowMicros();
};

void Refuse(const Service& service, const Upload& upload, const absl::Status& status) {
  service.observations.traffic().writes.RecordSince(upload.start_micros, /*failed=*/true);
  upload.exchange->Reply(EncodeReply(status));
}

absl::Status Prepare(const Service& service, size_t data_size, Upload& upload) {
  ASSIGN_OR_RETURN(upload.write.claim, service.store.ClaimRoom(upload.write.chunks));
  ASSIGN_OR_RETURN(upload.buffer, service.allocate(RoundUp(data_size, kBlockSize)));
  char* next = upload.buffer->data();
  for (NewChunk& chunk : upload.write.chunks) {
    chunk.blocks = {next, chunk.record.location().size};
    next += chunk.blocks.size();
  }
  return absl::OkStatus();
}

absl::Status VerifyAndPad(std::span<const NewChunk> chunks) {
  for (const auto& [key, record, blocks] : chunks) {
    if (!FramesMatch(key.blob, record.blob_offset, blocks.first(record.length), record.checksums)) {
      return Error(EBADMSG, absl::StrCat("chunk ", key.chunk, " of blob ", key.blob.value(),
                                         " arrived with bytes that do not match its checksums"));
    }
    std::ranges::fill(blocks.subspan(record.length), '\0');
  }
  return absl::OkStatus();
}

void Submit(const Service& service, fabric::Worker& worker, Upload upload) {
  uint64_t bytes = 0;
  for (const NewChunk& chunk : upload.write.chunks) bytes += chunk.record.length;
  service.observations.traffic().drive_writes.Begin();
  upload.write.done = [&service, &worker, bytes, start = upload.start_micros,
                       exchange = std::move(upload.exchange),
                       buffer = std::move(upload.buffer)](const absl::Status& status) mutable {
    buffer.reset();
    Traffic& traffic = service.observations.traffic();
    traffic.drive_writes.End();
    traffic.writes.RecordSince(start, !status.ok());
    if (status.ok()) traffic.written_bytes.Add(bytes);
    if (ErrnoOf(status) == EIO) service.observations.NoteDriveError();
    worker.Post([exchange = std::move(exchange), status] { exchange->Reply(EncodeReply(status)); });
  };
  service.store.Submit(std::move(upload.write));
}

}  // namespace

void ServeWrite(const Service& service, fabric::Worker& worker, WriteRequest request,
                std::unique_ptr<fabric::Exchange> exchange) {
  fabric::Exchange& caller = *exchange;
  Upload upload = {.exchange = std::move(exchange), .write = {.chunks = std::move(request.chunks)}};
  if (const absl::Status status = Prepare(service, request.data_size, upload); !status.ok()) {
    return Refuse(service, upload, status);
  }
  const fabric::Slice slice = {.buffer = upload.buffer, .length = request.data_size};
  caller.Pull({{.local = slice}},
              [&service, &worker, upload = std::move(upload)](absl::Status status) mutable {
                if (status.ok()) status = VerifyAndPad(upload.write.chunks);
                if (status.ok()) {
                  Submit(service, worker, std::move(upload));
                } else {
                  Refuse(service, upload, status);
                }
              });
}

}  // namespace millrace::stored
