#include "metad/healing/model_cluster.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/audit/audit.h"
#include "metad/targets/layout.h"
#include "metad/targets/stored_blob.h"
#include "metad/testing/invariants.h"

namespace millrace::metad {
namespace {

void ForEachCopy(const proto::BlobRecord& blob,
                 absl::FunctionRef<void(uint32_t chunk, uint32_t target)> visit) {
  const Stripes stripes = Stripes::Of(blob);
  for (uint32_t chunk = stripes.first_chunk; chunk < stripes.end_chunk(); ++chunk) {
    if (stripes.LengthOf(chunk) == 0) continue;
    for (const uint32_t target : TargetsOfChunk(blob, chunk)) visit(chunk, target);
  }
}

}  // namespace

ModelCluster::ModelCluster() : drives_{{1, {}}, {2, {}}, {3, {}}} { Settle(); }

uint32_t ModelCluster::AddTarget(std::string_view host) {
  proto::Heartbeat first = TestMetad::HeartbeatOf(drives_.size() + 1);
  first.clear_target();
  if (!host.empty()) first.set_host(host);
  const uint32_t id = metad_.Send(first).target();
  drives_[id].host = host;
  return id;
}

void ModelCluster::Destroy(uint32_t target) {
  drives_[target] = {.up = false};
  destroyed_.insert(target);
  EXPECT_EQ(Change(target, "REPLACE"), 0);
}

void ModelCluster::Store(const proto::BlobRecord& blob) {
  ForEachCopy(blob, [&](uint32_t chunk, uint32_t target) {
    drives_[target].chunks[{blob.id(), chunk}] = blob.generation();
  });
}

uint64_t ModelCluster::Write(uint64_t size, std::string_view layout) {
  proto::BlobRecord blob = client_.Do("allocate { layout { $0 } }", layout).allocated(0);
  FitToSize(blob, size);
  Store(blob);
  const uint64_t file = files_[blob.id()] = client_.MakeFile(1, absl::StrCat(blob.id()));
  client_.Do(
      "commit { inode: $0 sync: true blobs { id: $1 size: $2 } extents { length: $2 blob: $1 } }",
      file, blob.id(), size);
  return blob.id();
}

void ModelCluster::Release(uint64_t blob) {
  client_.Do("set_attr { inode: $0 size: 0 }", files_.at(blob));
}

void ModelCluster::Apply(uint64_t blob, std::string_view layout) {
  client_.Do("set_attr { inode: $0 layout { $1 } }", files_.at(blob), layout);
  const uint64_t view = client_.Do("open_view { inode: $0 }", files_.at(blob)).count();
  client_.Do("apply_layouts { view: $0 blobs: $1 }", view, blob);
  client_.Do("close_view { view: $0 }", view);
}

proto::BlobRecord ModelCluster::RecordOf(uint64_t blob) {
  proto::StoredBlob stored;
  EXPECT_OK(FindBlob(metad_.view(), BlobId(blob), stored));
  return stored.record();
}

proto::AdminReply ModelCluster::Administer(std::string_view request) {
  return metad_.core().Administer(
      Parse<proto::AdminRequest>("cluster: '$0' $1", TestMetad::kCluster, request));
}

int ModelCluster::Change(uint32_t target, std::string_view action) {
  return Administer(absl::Substitute("change_target { target: $0 action: $1 }", target, action))
      .error()
      .code();
}

void ModelCluster::Plan() { EXPECT_OK(metad_.core().healer().Step()); }

void ModelCluster::Beat(uint32_t target) {
  Drive& drive = drives_[target];
  if (!drive.up) return;
  proto::Heartbeat heartbeat = TestMetad::HeartbeatOf(target);
  if (!drive.host.empty()) heartbeat.set_host(drive.host);
  heartbeat.set_used_bytes(drive.chunks.size() * kChunk);
  heartbeat.MergeFrom(std::exchange(drive.news, {}));
  drive.told = metad_.Send(heartbeat);
}

bool ModelCluster::CanRead(const proto::BlobRecord& blob) {
  BadCopies absent;
  ForEachCopy(blob, [&](uint32_t chunk, uint32_t target) {
    if (!drives_[target].up || !drives_[target].chunks.contains({blob.id(), chunk}))
      absent.emplace(chunk, target);
  });
  return IsReadable(blob, {}, absent);
}

void ModelCluster::Copy(uint32_t worker, const proto::MoveOrder& order, size_t most_chunks) {
  bool succeeds = CanRead(order.from());
  size_t chunks = 0;
  ForEachCopy(order.to(), [&](uint32_t chunk, uint32_t target) {
    const auto is_this = [&](const proto::ChunkCopy& copy) {
      return copy.chunk() == chunk && copy.target() == target;
    };
    if (Covers(ShareOf(order.from(), target), chunk) &&
        std::ranges::none_of(order.rewrite(), is_this))
      return;
    succeeds &= drives_[target].up;
    if (++chunks > most_chunks || !succeeds) return;
    uint32_t& generation = drives_[target].chunks[{order.to().id(), chunk}];
    generation = std::max(generation, order.to().generation());
  });
  if (chunks > most_chunks) return;
  proto::MoveResult& result = *drives_[worker].news.add_moved();
  result.set_blob(order.to().id());
  result.set_generation(order.to().generation());
  if (!succeeds) ToProto(Error(EIO), result.mutable_error());
}

void ModelCluster::Delete(uint32_t target, const proto::DeleteOrder& order) {
  std::erase_if(drives_[target].chunks, [&](const auto& held) {
    const auto& [blob, chunk] = held.first;
    return blob == order.blob() && chunk >= order.first_chunk() &&
           held.second <= order.generation() && !Covers(order.keep(), chunk);
  });
  *drives_[target].news.add_done() = order;
}

void ModelCluster::Sweep(uint32_t target) {
  auto sweep = Parse<proto::Sweep>("cluster: '$0' target: $1", TestMetad::kCluster, target);
  proto::Sweep::Holding* holding = nullptr;
  for (const auto& [key, generation] : drives_[target].chunks) {
    if (holding == nullptr || holding->blob() != key.first) holding = sweep.add_holdings();
    holding->set_blob(key.first);
    holding->set_generation(std::max(holding->generation(), generation));
    holding->set_last_chunk(key.second);
    holding->set_chunks(holding->chunks() + 1);
  }
  drives_[target].told.mutable_orders()->MergeFrom(metad_.Send(sweep).orphans());
}

void ModelCluster::Work(uint32_t target) {
  if (!drives_[target].up) return;
  const proto::HeartbeatReply told = std::exchange(drives_[target].told, {});
  for (const proto::MoveOrder& order : told.moves()) Copy(target, order);
  for (const proto::DeleteOrder& order : told.orders()) Delete(target, order);
}

std::pair<uint32_t, proto::MoveOrder> ModelCluster::AwaitMove() {
  for (int turn = 0; turn < 20; ++turn) {
    Plan();
    for (auto& [id, drive] : drives_) {
      Beat(id);
      if (drive.up && !drive.told.moves().empty())
        return {id, std::exchange(drive.told, {}).moves(0)};
    }
  }
  LOG(FATAL) << "no move was planned";
}

void ModelCluster::Turn() {
  Plan();
  for (const auto& [id, drive] : drives_) Beat(id);
  for (const auto& [id, drive] : drives_) Work(id);
}

void ModelCluster::Settle() {
  for (int quiet = 0, turn = 0; quiet < 6; ++turn) {
    ASSERT_LT(turn, 500) << "it never settles";
    const uint64_t position = metad_.journal().position();
    Turn();
    quiet = position == metad_.journal().position() && !metad_.Status().work().surveying()
                ? quiet + 1
                : 0;
  }
}

void ModelCluster::Pass(absl::Duration time) {
  for (; time > absl::ZeroDuration(); time -= absl::Seconds(4)) {
    metad_.Pass(std::min(time, absl::Seconds(4)));
    client_.Renew();
    for (const auto& [id, drive] : drives_) Beat(id);
  }
}

void ModelCluster::Restart(size_t lost_batches) {
  metad_.Restart(lost_batches);
  ASSERT_EQ(client_.Reconnect(), 0);
}

std::vector<proto::BlobRecord> ModelCluster::Records() {
  std::vector<proto::BlobRecord> records;
  EXPECT_OK(metad_.view().ForEach<proto::StoredBlob>(
      Table::kBlobs, [&](std::string_view, const proto::StoredBlob& blob) {
        records.push_back(blob.record());
        return absl::OkStatus();
      }));
  return records;
}

void ModelCluster::ExpectNothingMissing() {
  for (const proto::BlobRecord& blob : Records()) {
    ForEachCopy(blob, [&](uint32_t chunk, uint32_t target) {
      EXPECT_TRUE(destroyed_.contains(target) ||
                  drives_[target].chunks.contains({blob.id(), chunk}))
          << "chunk " << chunk << " of blob " << blob.id() << " is not on target " << target;
    });
  }
}

void ModelCluster::ExpectWhole() {
  Pass(absl::Seconds(3));
  Settle();
  for (const auto& [id, drive] : drives_) {
    Sweep(id);
    Work(id);
  }
  Settle();
  Inventory inventory;
  for (const auto& [id, drive] : drives_) {
    for (const auto& [key, generation] : drive.chunks)
      inventory[{TargetId(id), BlobId(key.first), key.second}] = kMaxChunkSize;
  }
  ASSERT_OK_AND_ASSIGN(const Audit audit, AuditStore(metad_.view(), &inventory));
  EXPECT_THAT(audit.faults, testing::IsEmpty());
  EXPECT_EQ(audit.missing.size(), 0);
  EXPECT_EQ(audit.leaked.size(), 0);
  for (const Table table :
       {Table::kMoves, Table::kOrders, Table::kConversions, Table::kBadChunks}) {
    EXPECT_EQ(CountKeys(metad_.view(), table), 0) << static_cast<char>(table);
  }
  EXPECT_EQ(metad_.Status().degraded_blobs(), 0);
}

}  // namespace millrace::metad
