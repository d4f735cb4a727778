#include "fabric/buffer_pool.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "common/limits.h"
#include "common/testing.h"
#include "fabric/address.h"

namespace millrace::fabric {
namespace {

class CountingRegistrar final : public Registrar,
                                public std::enable_shared_from_this<CountingRegistrar> {
 public:
  absl::Status Register(Slab& slab) override {
    RETURN_IF_ERROR(status);
    EXPECT_TRUE(slabs.insert(&slab).second);
    slab.OnUnmap(weak_from_this());
    return absl::OkStatus();
  }
  void Forget(const Slab& slab) override { EXPECT_EQ(slabs.erase(&slab), 1); }

  absl::Status status;
  std::set<const Slab*> slabs;
};

TEST(BufferPoolTest, BuffersAreAlignedAndNeverOverlap) {
  const auto pool = std::make_shared<BufferPool>(8 * kMiB);
  std::map<char*, std::shared_ptr<Buffer>> live;
  std::mt19937_64 random(3);
  for (int i = 0; i < 5000; ++i) {
    const size_t size = random() % ((kMaxBufferSize >> random() % 12) + 1);
    ASSERT_OK_AND_ASSIGN(const std::shared_ptr<Buffer> buffer, pool->Allocate(size));
    ASSERT_GE(buffer->size(), size);
    ASSERT_LE(buffer->size(), std::max<size_t>(8192, size * 3 / 2));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(buffer->data()) % 4096, 0);
    const auto [it, is_new] = live.emplace(buffer->data(), buffer);
    ASSERT_TRUE(is_new);
    const auto ends_before = [](auto a, auto b) {
      return a->first + a->second->size() <= b->first;
    };
    ASSERT_TRUE(it == live.begin() || ends_before(std::prev(it), it));
    ASSERT_TRUE(std::next(it) == live.end() || ends_before(it, std::next(it)));
    if (live.size() > 100) live.erase(std::next(live.begin(), static_cast<int>(random() % 100)));
  }
  live.clear();
  EXPECT_LE(pool->mapped_bytes(), 8 * kMiB);
  EXPECT_THAT(pool->Allocate(kMaxBufferSize + 1), FailsWith(EINVAL));
}

TEST(BufferPoolTest, ReusesIdleMemoryAcrossClassesAndGivesBackTheSurplus) {
  const auto registrar = std::make_shared<CountingRegistrar>();
  const auto pool = std::make_shared<BufferPool>(4 * kMiB);
  pool->SetRegistrar(registrar);
  const char* const first = pool->Allocate(kMiB).value()->data();
  EXPECT_TRUE(pool->Allocate(4096).value()->data() == first);

  std::vector<std::shared_ptr<Buffer>> buffers(20);
  for (auto& buffer : buffers) buffer = pool->Allocate(kMiB).value();
  EXPECT_EQ(registrar->slabs.size(), 10);
  buffers.clear();
  EXPECT_EQ(registrar->slabs.size(), 2);
  EXPECT_EQ(pool->mapped_bytes(), 4 * kMiB);
}

TEST(BufferPoolTest, ReportsAFailedRegistration) {
  const auto registrar = std::make_shared<CountingRegistrar>();
  const auto pool = std::make_shared<BufferPool>();
  pool->SetRegistrar(registrar);
  registrar->status = Error(ENOMEM);
  EXPECT_THAT(pool->Allocate(1), FailsWith(ENOMEM));
  EXPECT_EQ(pool->mapped_bytes(), 0);
}

}  // namespace
}  // namespace millrace::fabric
