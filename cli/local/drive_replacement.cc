#include "cli/local/drive_replacement.h"

#include <filesystem>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/admin/administrator.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {

absl::Status RetireDrive(const ClusterDirectory& directory, const ClusterConfig& config,
                         const ClusterRecord::Daemon& daemon) {
  admin::Administrator metad(config);
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  std::vector<uint32_t> ids;
  for (const auto& target : status.targets()) {
    // A target that was started by hand may have the same name, but has its own port.
    const proto::TargetInfo& info = target.info();
    if (target.stage() != proto::STAGE_REMOVED && info.name() == daemon.name &&
        info.address().port() == daemon.port) {
      ids.push_back(info.id());
    }
  }
  const std::filesystem::path data = directory.path() / daemon.name;
  std::error_code ignored;
  if (!ids.empty() && std::filesystem::exists(std::filesystem::symlink_status(data, ignored))) {
    return Error(
        ENOENT,
        absl::StrCat(
            Quote(data.native()),
            " is empty, and will not be formatted again, since it held data. Put that back (is its "
            "drive mounted?), or for a new drive run `millrace target remove ",
            ids.front(), " --dead`. Then run `up` again"));
  }
  RETURN_IF_ERROR(directory.Stop(daemon.name));
  for (const uint32_t id : ids) {
    RETURN_IF_ERROR(metad.ChangeTarget(id, proto::ChangeTarget::REPLACE).status());
  }
  return absl::OkStatus();
}

}  // namespace millrace::cli
