#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "common/checksum.h"
#include "common/cluster_config.h"
#include "common/data_directory.h"
#include "common/host_port.h"
#include "common/limits.h"
#include "common/local_file.h"
#include "common/patience.h"
#include "common/testing.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "proto/types.pb.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

TEST(Sizes, ParseAsInCoreutils) {
  const std::vector<std::pair<std::string, uint64_t>> cases = {
      {"0", 0},
      {"4096", 4096},
      {"1k", kKiB},
      {"10G", 10 * kGiB},
      {"10gib", 10 * kGiB},
      {"10GB", 10'000'000'000},
      {"512M", 512 * kMiB},
      {"15E", 15 * kGiB * kGiB},
      {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, size] : cases) EXPECT_EQ(ParseSize(text).value_or(1), size) << text;
}

TEST(Sizes, RefuseWhatIsNoSizeOrOverflows) {
  for (const char* text : {"", "G", "-1", "+1", "1.5G", " 1", "1 G", "1Gi", "1X", "1GiBs"}) {
    EXPECT_THAT(ParseSize(text), FailsSaying(EINVAL, "is not a size")) << text;
  }
  for (const char* text : {"16E", "18446744073709551616", "99999999999T"}) {
    EXPECT_THAT(ParseSize(text), FailsSaying(EINVAL, "too large")) << text;
  }
}

TEST(Durations, ParseWithAUnitOrAsSeconds) {
  const std::vector<std::pair<std::string, int>> cases = {
      {"0", 0}, {"45", 45}, {"90s", 90}, {"10m", 600}, {"1.5h", 5400}, {"2d", 172'800}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(ParseDuration(text).value_or(absl::InfiniteDuration()), absl::Seconds(seconds))
        << text;
  }
  for (const char* text : {"", "s", "-1s", "1w", "5ms", "1h30m", "nan", "inf", "1e30d"}) {
    EXPECT_THAT(ParseDuration(text), FailsSaying(EINVAL, "is not a time")) << text;
  }
}

TEST(Durations, FormatRoughly) {
  EXPECT_EQ(millrace::FormatDuration(absl::Seconds(45)), "45 s");
  EXPECT_EQ(millrace::FormatDuration(absl::Minutes(12)), "12 min");
  EXPECT_EQ(millrace::FormatDuration(absl::Minutes(210)), "3.5 h");
  EXPECT_EQ(millrace::FormatDuration(absl::Hours(72)), "3 days");
}

TEST(Sizes, FormatInBinaryUnits) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(kMiB), "1 MiB");
  EXPECT_EQ(FormatSize(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16 EiB");
}

TEST(Quote, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Quote("données 数据"), "\"données 数据\"");
  EXPECT_EQ(Quote("a\"b\\c\n"), R"("a\"b\\c\n")");
  EXPECT_EQ(Quote("\x1b[2J\0\x7f"sv), R"("\033[2J\000\177")");
  EXPECT_EQ(Quote("\xff\xfe"), R"("\377\376")");
  EXPECT_EQ(Quote("\xc2\x9b"), R"("\302\233")");
}

TEST(HostPort, RoundTrips) {
  for (const char* text : {"127.0.0.1:7700", "node-1.rack_2:0", "[::1]:65535", "[fe80::1%ib0]:1"}) {
    ASSERT_OK_AND_ASSIGN(const HostPort address, HostPort::Parse(text));
    EXPECT_EQ(address.ToString(), text);
  }
}

TEST(HostPort, RefusesWhatIsNoAddress) {
  for (const char* text : {"", "host", "7700", ":1", "host:", "host:65536", "host:-1", "host:x",
                           "::1:80", "[::1]", "[]:1", "a b:1", "http://a:1", "a:+1", "a: 1"}) {
    EXPECT_THAT(HostPort::Parse(text), FailsSaying(EINVAL, "HOST:PORT")) << text;
  }
}

TEST(HostPort, LoopbackIsToldBySpelling) {
  for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "localhost"}) {
    EXPECT_TRUE(HostPort{.host = host}.IsLoopback()) << host;
  }
  for (const char* host :
       {"0.0.0.0", "::", "192.0.2.1", "127.0.0.1.invalid", "localhost.invalid"}) {
    EXPECT_FALSE(HostPort{.host = host}.IsLoopback()) << host;
  }
}

TEST(TomlFile, RoundTripsEveryType) {
  const std::vector<std::string> list = {"a\"b", "é\n"};
  TomlFile file;
  file.Set("text", std::string("back\\slash"));
  file.Set("number", INT64_MIN);
  file.Set("flag", true);
  file.Set("list", list);
  ASSERT_OK_AND_ASSIGN(file, TomlFile::Parse(file.ToString(), "origin"));
  EXPECT_EQ(*file.Get<std::string>("text"), "back\\slash");
  EXPECT_EQ(*file.Get<int64_t>("number"), INT64_MIN);
  EXPECT_TRUE(*file.Get<bool>("flag"));
  EXPECT_EQ(*file.Get<std::vector<std::string>>("list"), list);
}

TEST(TomlFile, LettersBeyondAsciiNeedQuotes) {
  for (const std::string letter : {"é", "ж", "あ"}) {
    EXPECT_THAT(TomlFile::Parse("k" + letter + " = 1", "f"), FailsSaying(EINVAL, "line 1"));
    EXPECT_THAT(TomlFile::Parse("k = " + letter, "f"), FailsSaying(EINVAL, "line 1"));
    ASSERT_OK_AND_ASSIGN(const TomlFile file, TomlFile::Parse("'" + letter + "' = 1", "f"));
    EXPECT_EQ(*file.Get<int64_t>(letter), 1);
  }
}

TEST(ClusterConfig, TakesAByteOrderMarkAndWindowsLineEnds) {
  ASSERT_OK_AND_ASSIGN(ClusterConfig config,
                       ClusterConfig::Parse("\xef\xbb\xbf"
                                            "cluster = \"c\"\r\nmetads = [\"[::1]:7\"]\r\n",
                                            "f"));
  ASSERT_OK_AND_ASSIGN(config, ClusterConfig::Parse(config.ToString(), "f"));
  EXPECT_EQ(config.id, "c");
  ASSERT_EQ(config.metads.size(), 1);
  EXPECT_EQ(config.metads[0].ToString(), "[::1]:7");
}

TEST(ClusterConfig, ErrorsNameTheFileTheLineAndTheKey) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", R"(f: "cluster" is missing)"},
      {"cluster = ''", R"(f, line 1: "cluster" is empty)"},
      {"cluster = 7", R"(f, line 1: "cluster" must be a string)"},
      {"cluster = 'c'\r\nmetads = []", R"(f, line 2: "metads" is empty)"},
      {"cluster = 'c'\nmetads = 'a:1'", R"(line 2: "metads" must be a list of strings)"},
      {"cluster = 'c'\nmetads = [1]", R"(line 2: "metads" must be)"},
      {"cluster = 'c'\nmetads = ['a']", R"(line 2: "metads" is wrong: "a" is not an address)"},
      {"cluster = 'c'\n\nmetad = ['a:1']", R"(line 3: "metad" is not a setting)"},
      {"cluster = 'c'\ncluster = 'd'", "f, line 2: "},
      {"[table]", R"(line 1: "table" must be)"},
      {"\xff\xfe"
       "c",
       "f, line 1: "}};
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(ClusterConfig::Parse(text, "f"), FailsSaying(EINVAL, words));
  }
}

TEST(ClusterConfig, LoadsAFileOrItsDirectory) {
  const ScratchDirectory scratch;
  const fs::path file = scratch.path() / ClusterConfig::kFileName;
  EXPECT_THAT(ClusterConfig::Load(scratch.path().native()), FailsSaying(ENOENT, "no cluster at"));
  ASSERT_OK(ReplaceFile(file, "cluster = 'c'\nmetads = ['127.0.0.1:1']"));
  EXPECT_OK(ClusterConfig::Load(scratch.path().native()));
  EXPECT_OK(ClusterConfig::Load(file.native()));
  ASSERT_OK(ReplaceFile(file, std::string(kMiB + 1, '#')));
  EXPECT_THAT(ClusterConfig::Load(file.native()), FailsWith(EFBIG));
}

class DataDirectoryTest : public testing::Test {
 protected:
  absl::StatusOr<DataDirectory> Open() { return DataDirectory::Open(options_); }

  ScratchDirectory scratch_;
  const fs::path path_ = scratch_.path() / "a" / "b";
  int formats_ = 0;
  DataDirectory::Options options_{.path = path_, .role = "stored", .initialize = [this] {
                                    ++formats_;
                                    return ReplaceFile(path_ / "data", "precious");
                                  }};
};

TEST_F(DataDirectoryTest, FormatsOnceAndKeepsItsIdentity) {
  const std::string id = Open().value().id();
  ASSERT_OK_AND_ASSIGN(const DataDirectory again, Open());
  EXPECT_EQ(again.id(), id);
  EXPECT_EQ(again.cluster().size(), 32);
  EXPECT_EQ(formats_, 1);
  EXPECT_THAT(Open(), FailsSaying(EBUSY, "in use"));
}

TEST_F(DataDirectoryTest, CreatesNothingUnlessToldToFormat) {
  options_.initialize = nullptr;
  EXPECT_THAT(Open(), FailsSaying(ENOENT, "--format"));
  EXPECT_TRUE(fs::is_empty(scratch_.path()));
  fs::create_directories(path_);
  EXPECT_THAT(Open(), FailsSaying(ENOENT, "--format"));
  EXPECT_TRUE(fs::is_empty(path_));
}

TEST_F(DataDirectoryTest, DoesNotFormatOverOtherFiles) {
  fs::create_directories(path_ / "lost+found");
  ASSERT_OK(ReplaceFile(path_ / ".thesis", "only copy"));
  EXPECT_THAT(Open(), FailsWith(ENOTEMPTY));
  EXPECT_EQ(formats_, 0);
  ASSERT_TRUE(fs::remove(path_ / ".thesis"));
  EXPECT_OK(Open());
  EXPECT_TRUE(fs::exists(path_ / "lost+found"));
}

TEST_F(DataDirectoryTest, RefusesAnotherRoleClusterOrFormatAndChangesNothing) {
  options_.cluster = "ours";
  options_.format = 2;
  ASSERT_OK(Open());
  const DataDirectory::Options right = options_;
  options_.role = "metad";
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "\"stored\" daemon"));
  options_ = right;
  options_.cluster = "theirs";
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "another cluster"));
  options_ = right;
  options_.format = 1;
  EXPECT_THAT(Open(), FailsSaying(ENOTSUP, "upgrade"));
  options_ = right;
  EXPECT_OK(Open());
  ASSERT_OK(ReplaceFile(path_ / "identity.toml", ""));
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "identity.toml"));
  EXPECT_EQ(formats_, 1);
  EXPECT_EQ(ReadSmallFile(path_ / "data").value_or(""), "precious");
}

TEST_F(DataDirectoryTest, AnUnfinishedFormatIsNotUsedAndStartsAfresh) {
  DataDirectory::Options failing = options_;
  failing.initialize = [&] {
    fs::create_directories(path_ / "half" / "made");
    return Error(ENOSPC);
  };
  EXPECT_THAT(DataDirectory::Open(failing), FailsWith(ENOSPC));
  failing.initialize = nullptr;
  EXPECT_THAT(DataDirectory::Open(failing), FailsSaying(ENOENT, "--format"));
  EXPECT_OK(Open());
  EXPECT_FALSE(fs::exists(path_ / "half"));
}

// CRC32C from its definition, a bit at a time.
uint32_t PlainCrc32c(std::string_view bytes) {
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
  }
  return ~crc;
}

TEST(Checksums, PinTheStoredFormat) {
  // The vector of RFC 3720, B.4, for the bytes 0 to 31. The id and offset are the first sixteen.
  EXPECT_EQ(FrameChecksum(BlobId(0x0706050403020100), 0x0f0e0d0c0b0a0908,
                          "\x10\x11\x12\x13\x14\x15\x16\x17\x18\x19\x1a\x1b\x1c\x1d\x1e\x1f"sv),
            0x46dd794e);

  const std::string bytes = Noise(1, kFrameSize + 5);
  const std::string first("\7\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0"sv);
  const std::string second("\7\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0"sv);
  EXPECT_THAT(FrameChecksums(BlobId(7), kFrameSize, bytes),
              testing::ElementsAre(PlainCrc32c(first + bytes.substr(0, kFrameSize)),
                                   PlainCrc32c(second + bytes.substr(kFrameSize))));
}

TEST(Checksums, FailForOtherBytesOrAnotherPlace) {
  std::string bytes = Noise(2, 3 * kFrameSize);
  const std::vector<uint32_t> sums = FrameChecksums(BlobId(7), 0, bytes);
  EXPECT_TRUE(FramesMatch(BlobId(7), 0, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(8), 0, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(7), kFrameSize, bytes, sums));
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, bytes, std::span(sums).first(2)));
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, std::span(bytes).first(bytes.size() - 1), sums));
  bytes.back() ^= 1;
  EXPECT_FALSE(FramesMatch(BlobId(7), 0, bytes, sums));
}

TEST(Errors, EveryErrnoSurvivesContextAndTheWire) {
  for (int code = 1; code <= EHWPOISON; ++code) {
    proto::Error wire;
    ToProto(WithContext(Error(code, "why \xff"), "where"), &wire);
    ASSERT_TRUE(wire.ParseFromString(wire.SerializeAsString()));
    EXPECT_THAT(FromProto(wire), FailsSaying(code, "where: why \xff"));
  }
  EXPECT_OK(FromProto(proto::Error()));
  EXPECT_OK(WithContext(absl::OkStatus(), "where"));
}

TEST(Errors, WhatIsNoErrnoBecomesEio) {
  for (const int code : {0, -2, 512}) EXPECT_THAT(Error(code), FailsWith(EIO));
  EXPECT_THAT(absl::NotFoundError("foreign"), FailsWith(EIO));
}

class PatienceTest : public testing::Test {
 protected:
  absl::Status Await(Patience& patience) {
    std::unique_lock lock(mutex_);
    return patience.Await(changed_, lock, [&] { return ready_; }, "the daemon");
  }
  void MakeReady() {
    const std::scoped_lock lock(mutex_);
    ready_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool ready_ = false;  // Guarded by mutex_.
};

TEST_F(PatienceTest, WaitsUntilWoken) {
  Patience patience(absl::InfiniteDuration());
  const std::jthread waker([&] { MakeReady(); });
  EXPECT_OK(Await(patience));
}

TEST_F(PatienceTest, RunsOutNamingTheCauseAndStartsAgainAfterProgress) {
  Patience patience(absl::Milliseconds(20));
  const absl::Status status = Await(patience);
  EXPECT_THAT(status, FailsSaying(EIO, "no answer from the daemon"));
  EXPECT_GE(patience.Waited(), absl::Milliseconds(20));
  EXPECT_TRUE(Patience::RanOut(WithContext(status, "path")));
  EXPECT_FALSE(Patience::RanOut(Error(EIO)));
  EXPECT_THAT(patience.Pause(Error(EAGAIN, "busy")), FailsSaying(EIO, "busy"));
  patience.NoteProgress();
  EXPECT_OK(patience.Pause(Error(EAGAIN)));
}

TEST_F(PatienceTest, HearsAnInterruptionOnlyOnceItIsHeldUp) {
  Patience deaf(absl::Milliseconds(20), [] { return true; }, absl::Hours(1));
  EXPECT_THAT(Await(deaf), FailsWith(EIO));
  Patience alert = deaf.Renewed(absl::InfiniteDuration(), absl::ZeroDuration());
  EXPECT_THAT(Await(alert), FailsWith(EINTR));
  EXPECT_THAT(alert.Pause(Error(EAGAIN)), FailsWith(EINTR));
}

TEST_F(PatienceTest, AnAnswerThatComesWithTheInterruptionWins) {
  const auto interrupted = [&] {
    MakeReady();
    return true;
  };
  Patience patience(absl::InfiniteDuration(), interrupted, absl::ZeroDuration());
  EXPECT_OK(Await(patience));
}

}  // namespace
}  // namespace millrace
