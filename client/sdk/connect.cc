// Client: connecting.

#include "client/cache/link.h"
#include "client/mount_origin.h"
#include "client/own_credentials.h"
#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "common/error.h"

namespace millrace {
namespace {

absl::StatusOr<ClusterConfig> ConfigOf(const ClientOptions& options) {
  if (options.configuration.empty()) return ClusterConfig::Load(options.cluster);
  return ClusterConfig::Parse(options.configuration, "ClientOptions::configuration");
}

absl::StatusOr<std::shared_ptr<Client::State>> NewState(const ClusterConfig& config,
                                                        const ClientOptions& options) {
  auto state = std::make_shared<Client::State>();
  state->who = client::OwnCredentials(config);
  state->umask = client::OwnUmask();
  state->interrupted = options.interrupted;
  client::FileSystem::Transports transports{};
  if (client::Relay::IsNeeded()) {
    ASSIGN_OR_RETURN(state->relay, client::Relay::Start());
    transports = {.open_stream =
                      std::bind_front(&client::Relay::OpenStream, state->relay, config.certificate),
                  .open_caller = std::bind_front(&client::Relay::OpenCaller, state->relay),
                  .share_memory = true,
                  .cache = nullptr};
  }
  if (const std::string mount = client::CacheNamedIn(options.configuration); !mount.empty()) {
    transports.cache = std::make_shared<cache::Link>(mount, config.id);
  }
  ASSIGN_OR_RETURN(auto files,
                   client::FileSystem::Connect(config, options, {}, std::move(transports)));
  state->files = {files.release(), DeleteUnlessInherited()};
  state->files->RewritePacksAs(state->who);
  return state;
}

}  // namespace

Client::Client(std::shared_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ConfigOf(options));
  ASSIGN_OR_RETURN(std::shared_ptr<State> state, NewState(config, options));
  return Client(std::move(state));
}

absl::StatusOr<ClusterPath> Client::Resolve(std::string_view path, const ClientOptions& options) {
  if (!path.starts_with(client::kScheme)) {
    ASSIGN_OR_RETURN(client::MountOrigin origin, client::FindMountOrigin(path));
    return ClusterPath{origin.Configuration(), std::move(origin.path), origin.read_only};
  }
  const std::string_view inside = path.substr(client::kScheme.size());
  if (!inside.starts_with('/')) {
    return About(path, Error(EINVAL, "write three slashes, as in millrace:///dir/file"));
  }
  ASSIGN_OR_RETURN(const ClusterConfig config, ConfigOf(options));
  return ClusterPath{.configuration = config.ToString(), .path = std::string(inside)};
}

absl::StatusOr<ClientAndPath> Client::ConnectByPath(std::string_view path,
                                                    const ClientOptions& options) {
  ASSIGN_OR_RETURN(ClusterPath found, Resolve(path, options));
  ClientOptions complete = options;
  complete.configuration = std::move(found.configuration);
  ASSIGN_OR_RETURN(Client client, Connect(complete));
  return ClientAndPath{.client = std::move(client), .path = std::move(found.path)};
}

absl::Status Client::Disconnect() const {
  client::Context context = state_->NewContext();
  const absl::Status flushed = state_->files->FlushAll(context);
  state_->files->Close();
  if (state_->relay != nullptr) state_->relay->Close();
  return flushed;
}

}  // namespace millrace
