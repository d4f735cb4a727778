#include "common/monitoring/http_server.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 64
#include <httplib.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <thread>

#include "common/error.h"

namespace millrace::monitoring {
namespace {

constexpr size_t kLeastThreads = 1;
constexpr size_t kMostThreads = 32;
constexpr size_t kMostWaiting = 64;
constexpr std::chrono::seconds kPatience(2);

void SetLimits(httplib::Server& server) {
  server.new_task_queue = [] {
    return new httplib::ThreadPool(kLeastThreads, kMostThreads, kMostWaiting);
  };
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(kPatience);
  server.set_read_timeout(kPatience);
  server.set_write_timeout(kPatience);
  server.set_payload_max_length(1);
  // The default, SO_REUSEPORT, would let two daemons share a port unawares.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
}

// Null if it cannot listen. A port of 0 is replaced by the one that it got.
std::unique_ptr<httplib::Server> Bind(HostPort& address, const Answerer& answer) {
  auto server = std::make_unique<httplib::Server>();
  SetLimits(*server);
  server->set_pre_routing_handler(
      [answer](const httplib::Request& request, httplib::Response& response) {
        HttpReply reply = request.method == "GET" || request.method == "HEAD"
                              ? answer(request.path)
                              : HttpReply{.status = 405, .body = "Only GET is served.\n"};
        response.status = reply.status;
        response.set_content(std::move(reply.body), std::string(reply.type));
        return httplib::Server::HandlerResponse::Handled;
      });
  if (address.port != 0) {
    return server->bind_to_port(address.host, address.port) ? std::move(server) : nullptr;
  }
  const int port = server->bind_to_any_port(address.host);
  if (port < 0) return nullptr;
  address.port = port;
  return server;
}

}  // namespace

absl::StatusOr<uint16_t> ServeHttp(HostPort address, const Answerer& answer) {
  std::unique_ptr<httplib::Server> first = Bind(address, answer);
  if (!first) return Error(EADDRNOTAVAIL, "cannot listen on " + address.ToString());
  std::thread([server = std::move(first), address, answer]() mutable {
    // httplib gives up at almost any error of accept().
    for (;; server = Bind(address, answer)) {
      if (server) server->listen_after_bind();
      spdlog::warn("cannot take connections on {}: trying again", address.ToString());
      std::this_thread::sleep_for(kPatience);
    }
  }).detach();
  return address.port;
}

}  // namespace millrace::monitoring
