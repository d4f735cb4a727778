// Client: the usage and limits of trees.

#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "client/snapshots/inode_numbers.h"
#include "common/error.h"

namespace millrace {
namespace {

std::optional<uint64_t> LimitOrNone(uint64_t limit) {
  return limit == 0 ? std::nullopt : std::optional(limit);
}

// Sets the limits if there is a `change`.
absl::StatusOr<Quota> AskForQuota(const Client::State& state, std::string_view path,
                                  const QuotaChange* change) {
  client::Context context = state.NewContext();
  client::FileSystem& files = *state.files;
  ASSIGN_OR_RETURN(const client::NodePtr node, client::Find(files, context, path));
  if (!client::IsLive(node->id())) {
    return Error(EINVAL, "a snapshot has no quota, and the list of snapshots shows its size");
  }
  RETURN_IF_ERROR(files.FlushAll(context));
  proto::Request request = context.NewRequest();
  if (change == nullptr) {
    request.mutable_get_quota()->set_directory(node->id().value());
  } else {
    proto::SetQuota& call = *request.mutable_set_quota();
    call.set_directory(node->id().value());
    if (change->bytes) call.set_limit_bytes(*change->bytes);
    if (change->files) call.set_limit_files(*change->files);
  }
  ASSIGN_OR_RETURN(const client::Answer answer,
                   files.data_path().metadata.Ask(context, std::move(request)));
  const proto::Quota& quota = answer.response.quota();
  return Quota{.used_bytes = quota.used_bytes(),
               .used_files = quota.used_files(),
               .limit_bytes = LimitOrNone(quota.limit_bytes()),
               .limit_files = LimitOrNone(quota.limit_files())};
}

}  // namespace

absl::StatusOr<Quota> Client::GetQuota(std::string_view directory) const {
  return About(directory, AskForQuota(*state_, directory, nullptr));
}

absl::StatusOr<Quota> Client::SetQuota(std::string_view directory,
                                       const QuotaChange& change) const {
  return About(directory, AskForQuota(*state_, directory, &change));
}

}  // namespace millrace
