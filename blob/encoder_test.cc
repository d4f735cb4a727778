#include "blob/encoder.h"

#include <random>

#include "blob/codec.h"
#include "blob/fake_allocator.h"
#include "blob/fake_fabric.h"
#include "common/testing.h"

namespace millrace::blob {
namespace {

// It shrinks to about a half.
std::string Letters(uint64_t seed, size_t size) {
  std::string text = Noise(seed, size);
  for (char& letter : text) letter = static_cast<char>('a' + (letter & 15));
  return text;
}

std::string Mixture(std::mt19937_64& random, size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    const size_t length = random() % (200 * kKiB);
    const uint64_t kind = random() % 4;
    if (kind == 0) {
      bytes.append(length, '\0');
    } else {
      bytes += (kind == 1 ? Noise : Letters)(random(), length);
    }
  }
  return bytes.substr(0, size);
}

class EncoderTest : public testing::Test {
 protected:
  using Drive = FakeFabric::Target;

  EncoderTest() {
    layout_.set_chunk_size(FakeAllocator::kChunkSize);
    layout_.set_codec(proto::CODEC_ZSTD);
    Restart();
  }

  void Restart() { encoder_.emplace(*targets_, allocator_, budget_, layout_); }

  absl::Status AppendUpTo(size_t end, Patience& patience) {
    return encoder_->Append(std::span(bytes_).first(end).subspan(encoder_->size()), patience);
  }

  std::vector<EncodedBlob> WriteTheRest() {
    EXPECT_OK(AppendUpTo(bytes_.size(), patient_));
    EXPECT_OK(encoder_->Finish(patient_));
    return encoder_->TakeBlobs();
  }

  std::string StoredBytes(const WrittenBlob& written) {
    std::string bytes;
    for (uint32_t chunk = 0; bytes.size() < written.size; ++chunk) {
      const TargetId target = allocator_.given.at(written.id).TargetsOf(chunk)[0];
      bytes += fabric_->With(target.value(), [&](const Drive& drive) {
        return drive.chunks.at({written.id.value(), chunk}).bytes;
      });
    }
    return bytes;
  }

  // The stored bytes come in pieces that end in the middle of segments.
  static absl::StatusOr<std::string> Decode(const SegmentTable& table, const std::string& stored,
                                            ByteRange range) {
    constexpr uint64_t kPiece = 50'000;
    const SegmentTable slice = table.Slice(range);
    std::vector<std::span<const char>> pieces;
    for (uint64_t at = slice.stored().offset; at < slice.stored().end(); at += kPiece) {
      pieces.push_back(std::span(stored).subspan(at, std::min(kPiece, slice.stored().end() - at)));
    }
    std::string plain(range.length, '?');
    RETURN_IF_ERROR(DecodeSegments(slice, range, pieces, plain.data()));
    return plain;
  }

  std::string Decoded(const std::vector<EncodedBlob>& blobs) {
    std::string stream;
    for (const EncodedBlob& blob : blobs) {
      EXPECT_EQ(blob.segments.stored().length, blob.written.size);
      stream += Decode(blob.segments, StoredBytes(blob.written), blob.segments.plain()).value();
    }
    return stream;
  }

  std::string bytes_ = Letters(1, 2 * kMiB);
  proto::Layout layout_;
  Patience patient_{absl::Minutes(1)};
  MemoryBudget budget_{8 * FakeAllocator::kChunkSize};
  FakeFabric* fabric_ = nullptr;
  std::unique_ptr<Targets> targets_ = FakeFabric::NewTargets(FakeAllocator::kTargets, {}, fabric_);
  FakeAllocator allocator_{*targets_};
  std::optional<Encoder> encoder_;
};

TEST_F(EncoderTest, AnyRangeOfAnyStreamComesBack) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 12; ++round) {
    Restart();
    bytes_ = Mixture(random, 1 + (random() % kMiB >> (round % 8)));
    while (encoder_->size() < bytes_.size()) {
      const size_t count = random() % (200 * kKiB) >> random() % 8;
      ASSERT_OK(AppendUpTo(std::min(bytes_.size(), encoder_->size() + count), patient_));
    }
    const std::vector<EncodedBlob> blobs = WriteTheRest();
    ASSERT_EQ(blobs.size(), 1);
    ASSERT_TRUE(Decoded(blobs) == bytes_);
    const std::string stored = StoredBytes(blobs[0].written);
    for (int read = 0; read < 10; ++read) {
      const uint64_t offset = random() % bytes_.size();
      const uint64_t length = 1 + (random() % (bytes_.size() - offset) >> read);
      ASSERT_TRUE(Decode(blobs[0].segments, stored, {offset, length}).value() ==
                  bytes_.substr(offset, length));
    }
  }
}

TEST_F(EncoderTest, NoiseIsStoredAsItIs) {
  bytes_ = Noise(1, kMiB + 5000);
  const std::vector<EncodedBlob> blobs = WriteTheRest();
  EXPECT_FALSE(blobs.at(0).segments.saves_room());
  EXPECT_TRUE(StoredBytes(blobs[0].written) == bytes_);
}

TEST_F(EncoderTest, NoiseThatRepeatsIsFoundToShrink) {
  const std::string block = Noise(1, 9001);
  ASSERT_TRUE(LooksRandom(block));
  for (bytes_ = Noise(2, kMaxSegmentSize); bytes_.size() < 8 * kMiB;) bytes_ += block;
  EXPECT_LT(WriteTheRest().at(0).written.size, bytes_.size() / 2);
}

TEST_F(EncoderTest, EachBlobOfAStreamThatMovedDecodesAlone) {
  ASSERT_OK(AppendUpTo(kMiB, patient_));
  fabric_->Set(3, &Drive::dead, true);
  const std::vector<EncodedBlob> blobs = WriteTheRest();
  ASSERT_EQ(blobs.size(), 2);
  EXPECT_TRUE(blobs[0].segments.saves_room() && blobs[1].segments.saves_room());
  EXPECT_TRUE(Decoded(blobs) == bytes_);
}

TEST_F(EncoderTest, AFullClusterKeepsWhatFitted) {
  for (uint32_t id = 1; id <= FakeAllocator::kTargets; ++id) fabric_->Set(id, &Drive::room, 3);
  absl::Status status = AppendUpTo(bytes_.size(), patient_);
  if (status.ok()) status = encoder_->Finish(patient_);
  EXPECT_THAT(status, FailsWith(ENOSPC));
  const std::string kept = Decoded(encoder_->TakeBlobs());
  EXPECT_GT(kept.size(), 6 * FakeAllocator::kChunkSize);
  EXPECT_TRUE(bytes_.starts_with(kept));
}

TEST_F(EncoderTest, AnInterruptionLosesNothing) {
  Patience interrupted(absl::Minutes(1), [] { return true; }, absl::ZeroDuration());
  std::mt19937_64 random(2);
  for (int round = 0; round < 6; ++round) {
    Restart();
    bytes_ = Mixture(random, 2 * kMiB);
    fabric_->Set(1, &Drive::stalled, true);
    for (int again = 0; again < 3; ++again) {
      ASSERT_THAT(AppendUpTo(bytes_.size(), interrupted), FailsWith(EINTR));
    }
    fabric_->Set(1, &Drive::stalled, false);
    ASSERT_TRUE(Decoded(WriteTheRest()) == bytes_);
  }
}

TEST_F(EncoderTest, FilesOfAPackShareNoFrame) {
  std::vector<ByteRange> files;
  for (const size_t size : {3000, 9000, 70'000, 4097, 200'000, 5000}) {
    ASSERT_OK(encoder_->EndFrame(patient_));
    files.push_back({encoder_->size(), size});
    ASSERT_OK(encoder_->Append(Letters(size, size), patient_));
  }
  ASSERT_OK(encoder_->Finish(patient_));
  const EncodedBlob pack = encoder_->TakeBlobs().at(0);
  uint64_t end = 0;
  for (const ByteRange file : files) {
    const ByteRange stored = pack.segments.StoredFor(file);
    EXPECT_EQ(stored.offset, RoundUp(std::exchange(end, stored.end()), kFrameSize));
    EXPECT_TRUE(Decode(pack.segments, StoredBytes(pack.written), file).value() ==
                Letters(file.length, file.length));
  }
}

TEST_F(EncoderTest, ASegmentThatIsNotWhatItsTableSaysGivesEio) {
  bytes_.resize(kMaxSegmentSize);
  const EncodedBlob blob = WriteTheRest().at(0);
  std::string stored = StoredBytes(blob.written);
  for (const uint64_t plain : {kMaxSegmentSize - 1, kMaxSegmentSize / 4 * 3}) {
    SegmentTable wrong;
    wrong.Append(plain, stored.size());
    EXPECT_THAT(Decode(wrong, stored, {0, 1}), FailsWith(EIO));
  }
  stored[stored.size() / 2] ^= 1;
  EXPECT_THAT(Decode(blob.segments, stored, {0, 1}), FailsSaying(EIO, "does not decode"));
}

}  // namespace
}  // namespace millrace::blob
