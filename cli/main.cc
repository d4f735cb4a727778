#include <fcntl.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/command_line.h"
#include "cli/local/interrupt.h"
#include "cli/mount_helper.h"

namespace millrace::cli {
namespace {

// If a standard descriptor stayed closed, some file would get its number, and messages with it.
void OpenStandardDescriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

Command Program() {
  return {
      .name = "millrace",
      .summary = "Millrace, a parallel file system for training data and checkpoints",
      .details = "A PATH is an ordinary path under a mount, or millrace:///dir/file.",
      .example =
          "millrace up ~/cluster\n"
          "mkdir ~/data && millrace mount ~/data --cluster ~/cluster",
      .subcommands = {UpCommand(),     DownCommand(),   MountCommand(),    UmountCommand(),
                      StatusCommand(), TopCommand(),    SnapshotCommand(), CloneCommand(),
                      SyncCommand(),   LayoutCommand(), LocateCommand(),   QuotaCommand(),
                      TargetCommand(), NodeCommand(),   FsckCommand(),     MetaCommand(),
                      InitCommand(),   JoinCommand(),   TokenCommand(),    DoctorCommand(),
                      BenchCommand(),  DemoCommand(),   WarmCommand(),     TierCommand()},
  };
}

}  // namespace
}  // namespace millrace::cli

int main(int argc, char** argv) {
  namespace cli = millrace::cli;
  cli::OpenStandardDescriptors();
  const bool is_helper = argc > 0 && cli::IsMountHelper(argv[0]);
  const int status =
      (is_helper ? cli::RunMountHelper : cli::RunCommandLine)(cli::Program(), argc, argv);
  cli::DieIfInterrupted();
  return status;
}
