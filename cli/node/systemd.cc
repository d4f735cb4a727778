#include "cli/node/systemd.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/command.h"
#include "cli/local/child.h"
#include "cli/node/service_user.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "deploy/texts.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOwnUnits = "/etc/systemd/system";
constexpr std::string_view kWrittenByJoin =
    "# `millrace join` writes this file anew. Make changes with `systemctl edit`.\n";

std::string UnitFileName(const std::string& role) {
  return role == "metad" ? "millrace-metad.service" : "millrace-stored@.service";
}

std::string PackagedProgram(const std::string& role) { return "/usr/bin/millrace-" + role; }

// The file that systemd would load.
std::optional<fs::path> FindUnitFile(const NodeRoot& root, const std::string& role,
                                     bool packaged_only) {
  for (const fs::path directory : {kOwnUnits, std::string_view("/lib/systemd/system"),
                                   std::string_view("/usr/lib/systemd/system")}) {
    if (packaged_only && directory == kOwnUnits) continue;
    const fs::path file = directory / UnitFileName(role);
    if (std::error_code ignored; fs::exists(root / file, ignored)) return file;
  }
  return std::nullopt;
}

std::string UnitWord(const fs::path& path) {
  const std::string word = absl::StrReplaceAll(path.native(), {{"%", "%%"}});
  return word.find(' ') == std::string::npos ? word : '"' + word + '"';
}

}  // namespace

absl::Status CheckFitForUnit(const fs::path& path) {
  const std::string& text = path.native();
  if (Printable(text) == text && text.find_first_of("\"'\\") == std::string::npos) {
    return absl::OkStatus();
  }
  return UsageError(Quote(text) +
                    " has a quote, a backslash or an unprintable character, which a unit file "
                    "cannot hold: choose another path");
}

absl::StatusOr<std::optional<fs::path>> FindUnpackagedProgram(const NodeRoot& root,
                                                              const std::string& role) {
  const bool packaged = FindUnitFile(root, role, /*packaged_only=*/true).has_value();
  if (packaged && !root.is_this_machine()) return std::nullopt;
  ASSIGN_OR_RETURN(fs::path program, FindDaemonProgram(role));
  std::error_code ignored;
  if (packaged && fs::equivalent(program, PackagedProgram(role), ignored)) return std::nullopt;
  if (root.is_this_machine() && !ServiceUser::CanReach(program)) {
    return Error(EACCES, "the user millrace cannot run " + Quote(program.native()) +
                             ": install Millrace where every user can, such as under /opt");
  }
  const fs::path inside = program.lexically_relative(root.path());
  if (!inside.empty() && *inside.begin() != "..") program = "/" / inside;
  RETURN_IF_ERROR(CheckFitForUnit(program));
  return std::optional(program);
}

absl::Status InstallUnit(const NodeRoot& root, const std::string& role,
                         const std::optional<fs::path>& program) {
  const fs::path file = root / kOwnUnits / UnitFileName(role);
  if (program) {
    const std::string text =
        absl::StrReplaceAll(role == "metad" ? +kMetadUnitText : +kStoredUnitText,
                            {{PackagedProgram(role), UnitWord(*program)}});
    return WriteNodeFile(file, absl::StrCat(kWrittenByJoin, text));
  }
  std::error_code error;
  if (ReadSmallFile(file).value_or("").starts_with(kWrittenByJoin)) fs::remove(file, error);
  if (error) return WithContext(Error(error.value()), "cannot remove " + Quote(file.native()));
  return absl::OkStatus();
}

absl::Status EnableUnit(const NodeRoot& root, const NodeDaemon& daemon) {
  const std::string dir = UnitWord(daemon.dir);
  // With "-", a missing directory is left for the daemon to explain.
  const std::string writable = UnitWord("-" + daemon.dir.native());
  RETURN_IF_ERROR(WriteNodeFile(root / kOwnUnits / (daemon.Unit() + ".d") / "directory.conf",
                                absl::StrCat(kWrittenByJoin, "[Unit]\nRequiresMountsFor=", dir,
                                             "\n\n[Service]\nReadWritePaths=", writable, "\n")));

  const fs::path link = root / kOwnUnits / "multi-user.target.wants" / daemon.Unit();
  const std::optional<fs::path> unit = FindUnitFile(root, daemon.role(), /*packaged_only=*/false);
  if (!unit) return Error(ENOENT, UnitFileName(daemon.role()) + " is not installed");
  RETURN_IF_ERROR(MakeNodeDirectory(link.parent_path()));
  std::error_code error;
  if (fs::read_symlink(link, error) == *unit) return absl::OkStatus();
  fs::remove(link, error);
  fs::create_symlink(*unit, link, error);
  if (error) return WithContext(Error(error.value()), "cannot make " + Quote(link.native()));
  return SyncDirectory(link.parent_path());
}

bool SystemdRuns() {
  std::error_code ignored;
  return fs::is_directory("/run/systemd/system", ignored);
}

absl::Status RunSystemTool(const std::string& name, std::vector<std::string> arguments) {
  std::optional<fs::path> program = FindProgram(name, {});
  if (!program) program = FindProgram(name, {"/usr/bin", "/bin"});
  if (!program) return Error(ENOENT, name + " is not installed");
  UniqueFd output(memfd_create("output", MFD_CLOEXEC));
  if (!output) return SystemError("cannot make a file in memory");
  ASSIGN_OR_RETURN(Child child,
                   Child::Start(*program, std::move(arguments), "/", std::move(output)));
  return child.AwaitExit();
}

}  // namespace millrace::cli
