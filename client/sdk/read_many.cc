// Client: reading many files at once.

#include <sys/stat.h>

#include "client/datasets/gather.h"
#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "common/error.h"

namespace millrace {
namespace {

template <typename Contents, typename Convert>
std::vector<absl::StatusOr<Contents>> ReadEach(const Client::State& state,
                                               std::span<const ReadRequest> requests,
                                               Convert convert) {
  const client::Finder find = [&](client::Context& context, uint64_t item,
                                  bool) -> absl::StatusOr<client::Wanted> {
    const ReadRequest& request = requests[item];
    ASSIGN_OR_RETURN(client::NodePtr node, Find(*state.files, context, request.path,
                                                request.follow_link ? client::LastLink::kFollow
                                                                    : client::LastLink::kKeep));
    if (S_ISLNK(node->attr.mode())) return Error(ELOOP);
    return client::Wanted{std::move(node), request.offset, request.length};
  };
  std::vector<absl::StatusOr<Contents>> results(requests.size());
  const auto waiting = state.job().BeginWait();
  client::Context context = state.NewContext();
  ReadAll(*state.files, find, context, requests.size(),
          [&](uint64_t item, absl::StatusOr<Buffer> buffer) {
            if (buffer.ok()) {
              results[item] = convert(*std::move(buffer));
            } else {
              results[item] = About(requests[item].path, buffer.status());
            }
            return absl::OkStatus();
          })
      .IgnoreError();
  return results;
}

}  // namespace

std::vector<absl::StatusOr<std::string>> Client::ReadMany(
    std::span<const ReadRequest> requests) const {
  return ReadEach<std::string>(*state_, requests, [](const Buffer& buffer) {
    std::string contents(buffer.size(), '\0');
    buffer.CopyTo(contents.data());
    return contents;
  });
}

std::vector<absl::StatusOr<Buffer>> Client::ReadBuffers(
    std::span<const ReadRequest> requests) const {
  return ReadEach<Buffer>(*state_, requests, std::identity());
}

}  // namespace millrace
