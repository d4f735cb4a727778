#include "client/datasets/buffer.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "common/error.h"
#include "common/fork.h"
#include "common/limits.h"
#include "common/machine.h"

namespace millrace {

struct Buffer::State {
  ~State() { delete[] joined; }

  client::Bytes bytes;
  mutable std::atomic<char*> joined = nullptr;  // No lock, which a fork could leave held.
};

namespace {

constexpr size_t kWorthSharing = 16 * kKiB;

Buffer Wrap(client::Bytes bytes) {
  return Buffer({new Buffer::State{.bytes = std::move(bytes)}, DeleteUnlessInherited()});
}

}  // namespace

Buffer Buffer::CopyOf(std::string_view bytes) {
  return client::Copy({.pieces = {bytes}, .size = bytes.size()});
}

size_t Buffer::size() const { return state_ == nullptr ? 0 : state_->bytes.size; }

std::string_view Buffer::bytes() const {
  if (size() == 0) return "";
  if (state_->bytes.pieces.size() == 1) return {state_->bytes.pieces.front().data(), size()};
  if (state_->joined == nullptr) {
    char* const mine = new char[size()];
    CopyTo(mine);
    if (char* none = nullptr; !state_->joined.compare_exchange_strong(none, mine)) delete[] mine;
  }
  return {state_->joined, size()};
}

void Buffer::CopyTo(char* destination) const {
  if (state_ != nullptr) state_->bytes.CopyTo(destination);
}

namespace client {

Buffer Copy(const Bytes& bytes) {
  const auto memory = std::make_shared_for_overwrite<char[]>(bytes.size);
  bytes.CopyTo(memory.get());
  return Wrap({.pieces = {{memory.get(), bytes.size}}, .size = bytes.size, .owners = {memory}});
}

Buffer Share(Bytes bytes) {
  return bytes.size < kWorthSharing ? Copy(bytes) : Wrap(std::move(bytes));
}

absl::StatusOr<Buffer> NewBuffer(uint64_t size,
                                 absl::FunctionRef<absl::StatusOr<size_t>(std::span<char>)> fill) {
  const std::shared_ptr<char[]> memory(size < MemoryBytes() ? new (std::nothrow) char[size]
                                                            : nullptr);
  if (memory == nullptr) return Error(ENOMEM, "it is too large to read into memory");
  ASSIGN_OR_RETURN(const size_t used, fill({memory.get(), size}));
  return Wrap({.pieces = {{memory.get(), used}}, .size = used, .owners = {memory}});
}

Buffer PartOf(const Buffer& whole, size_t offset, size_t length) {
  if (length == 0) return {};
  Bytes part{.size = length, .owners = {whole.state()}};
  for (std::span<const char> piece : whole.state()->bytes.pieces) {
    const size_t skipped = std::min(offset, piece.size());
    piece = piece.subspan(skipped, std::min(length, piece.size() - skipped));
    if (!piece.empty()) part.pieces.push_back(piece);
    offset -= skipped;
    length -= piece.size();
  }
  return Share(std::move(part));
}

}  // namespace client
}  // namespace millrace
