// The flushes below the seams at which power cuts are simulated: the real drive's, and those that
// format a daemon's directory. The linker sends each one here, where what it covers is noted.
#include <fstream>

#include "absl/strings/str_join.h"
#include "common/data_directory.h"
#include "common/local_file.h"
#include "common/testing.h"
#include "stored/drive/local_drive.h"

namespace millrace::stored {
namespace {

namespace fs = std::filesystem;

// A directory's names, or a file's bytes.
std::string ContentsOf(const fs::path& path) {
  if (!fs::is_directory(path)) return ReadSmallFile(path).value();
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    names.insert(entry.path().filename());
  }
  return absl::StrJoin(names, " ");
}

std::vector<std::pair<fs::path, std::string>> flushes;

int NoteFlush(int fd) {
  const fs::path path = fs::read_symlink("/proc/self/fd/" + std::to_string(fd));
  flushes.emplace_back(path, ContentsOf(path));
  return 0;
}

class FlushTest : public testing::Test {
 protected:
  FlushTest() { flushes.clear(); }

  static auto TakeFlushes() { return std::exchange(flushes, {}); }

  ScratchDirectory scratch_;
  const fs::path root_ = fs::canonical(scratch_.path());
};

using testing::ElementsAre;
using testing::Pair;

TEST_F(FlushTest, TheDriveFlushesEachChangeThatItCallsDurable) {
  Complaints complaints;
  ASSERT_OK(FormatLocalDrive(root_));
  ASSERT_OK_AND_ASSIGN(const auto drive, OpenLocalDrive(root_, complaints));
  const ContainerId container(1);
  const fs::path file = root_ / "containers" / ContainerFileName(container);

  ASSERT_OK(drive->Create(container));
  EXPECT_THAT(TakeFlushes(), ElementsAre(Pair(file.parent_path(), ContainerFileName(container))));

  const std::string block(kBlockSize, 'x');
  std::ofstream(file) << block << block;
  ASSERT_OK(drive->Sync(container));
  EXPECT_THAT(TakeFlushes(), ElementsAre(Pair(file, block + block)));

  const Location hole = {.container = container, .size = kBlockSize};
  ASSERT_OK(drive->Punch({&hole, 1}));
  EXPECT_THAT(TakeFlushes(), ElementsAre(Pair(file, std::string(kBlockSize, '\0') + block)));

  ASSERT_OK(drive->HoldReserve());
  ASSERT_OK(drive->ReleaseReserve());
  EXPECT_THAT(TakeFlushes(), ElementsAre(Pair(root_ / "reserve", "")));
}

TEST_F(FlushTest, EachStageOfFormattingIsFlushedBeforeTheNext) {
  const fs::path path = root_ / "target";
  ASSERT_OK(DataDirectory::Open(
      {.path = path, .role = "stored", .initialize = [&] { return FormatLocalDrive(path); }}));
  EXPECT_THAT(TakeFlushes(),
              ElementsAre(Pair(path / "formatting.toml.new", ContentsOf(path / "identity.toml")),
                          Pair(path, "formatting.toml"), Pair(path, "containers formatting.toml"),
                          Pair(path, "containers identity.toml"), Pair(root_, "target")));
}

}  // namespace
}  // namespace millrace::stored

// NOLINTBEGIN(readability-identifier-naming): the linker chooses these names.
extern "C" int __wrap_fsync(int fd) { return millrace::stored::NoteFlush(fd); }
extern "C" int __wrap_fdatasync(int fd) { return millrace::stored::NoteFlush(fd); }
// NOLINTEND(readability-identifier-naming)
