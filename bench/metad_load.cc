// The load of bench/metad: many clients of metad on one thread, or the same keys on bare RocksDB.
// Each measurement prints a line with its operations and its seconds.

#include <poll.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <random>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "bench/bare_client.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/ids.h"
#include "common/limits.h"
#include "metad/store/database.h"
#include "metad/store/keys.h"

namespace millrace::bench {
namespace {

constexpr uint64_t kFilesPerDirectory = 4096;  // As many as one import takes.
constexpr int kPatienceMillis = 60'000;

struct Flags {
  std::string cluster;
  std::string dir;
  uint64_t files = 100'000;
  uint64_t cache_mib = 256;
  uint32_t clients = 32;
  int depth = 8;
  double seconds = 3;
  int ready_fd = -1;

  uint64_t directories() const { return DivideRoundingUp(files, kFilesPerDirectory); }
  absl::Time Deadline() const { return absl::Now() + absl::Seconds(seconds); }
};

using Clients = std::vector<std::unique_ptr<BareClient>>;
// Fills in a client's next request, or gives false if there are no more.
using NextRequest = absl::FunctionRef<bool(size_t client, proto::Request&)>;

std::string FileName(uint64_t file) { return absl::StrCat("file-", file); }

void Report(uint64_t operations, absl::Time start) {
  std::cout << operations << ' ' << absl::ToDoubleSeconds(absl::Now() - start) << '\n';
}

absl::StatusOr<Clients> ConnectAll(const Flags& flags) {
  ASSIGN_OR_RETURN(const ClusterConfig cluster, ClusterConfig::Load(flags.cluster));
  Clients clients(flags.clients);
  for (auto& client : clients) {
    ASSIGN_OR_RETURN(client, BareClient::Connect(cluster));
  }
  return clients;
}

// The root's directories PREFIX0, PREFIX1 and so on, which it either makes or looks up.
absl::StatusOr<std::vector<uint64_t>> Directories(BareClient& client, std::string_view prefix,
                                                  uint64_t count, bool make) {
  std::vector<uint64_t> inodes(count);
  for (uint64_t i = 0; i < count; ++i) {
    proto::Request request;
    const auto name = [&](auto* call) {
      call->set_directory(kRootInode.value());
      call->set_name(absl::StrCat(prefix, i));
    };
    make ? name(request.mutable_create()) : name(request.mutable_lookup());
    if (make) request.mutable_create()->set_mode(S_IFDIR | 0755);
    ASSIGN_OR_RETURN(inodes[i], client.Call(std::move(request)));
  }
  return inodes;
}

// Each client sends `depth` calls, and the next ones when those have all been answered.
absl::Status Drive(const Clients& clients, int depth, NextRequest next, BareClient::Check check) {
  const absl::Time start = absl::Now();
  uint64_t calls = 0;
  size_t busy = clients.size();
  std::vector<pollfd> events(clients.size());
  proto::ClientMessage message;
  const auto refill = [&](size_t i) {
    message.Clear();
    while (message.requests_size() < depth) {
      if (next(i, *message.add_requests())) continue;
      message.mutable_requests()->RemoveLast();
      break;
    }
    calls += message.requests_size();
    const bool is_done = message.requests().empty();
    events[i] = {.fd = is_done ? -1 : clients[i]->fd(), .events = POLLIN};
    if (is_done) --busy;
    return is_done ? absl::OkStatus() : clients[i]->Send(message);
  };

  for (size_t i = 0; i < clients.size(); ++i) RETURN_IF_ERROR(refill(i));
  while (busy > 0) {
    if (poll(events.data(), events.size(), kPatienceMillis) <= 0) return Error(ETIMEDOUT);
    for (size_t i = 0; i < clients.size(); ++i) {
      if (events[i].revents == 0) continue;
      RETURN_IF_ERROR(clients[i]->Receive(check));
      if (clients[i]->unanswered() == 0) RETURN_IF_ERROR(refill(i));
    }
  }
  Report(calls, start);
  return absl::OkStatus();
}

absl::Status IsFile(const proto::Response& response) {
  return S_ISREG(response.node().attr().mode()) ? absl::OkStatus()
                                                : Error(ENOENT, "a file is missing");
}

absl::Status AllImported(const proto::Response& response) {
  for (const int error : response.imported().errors()) {
    if (error != 0) return Error(error);
  }
  return absl::OkStatus();
}

absl::Status Fill(const Flags& flags) {
  ASSIGN_OR_RETURN(const Clients clients, ConnectAll(flags));
  ASSIGN_OR_RETURN(const auto directories,
                   Directories(*clients[0], "filled-", flags.directories(), /*make=*/true));
  uint64_t file = 0;
  const auto next = [&](size_t, proto::Request& request) {
    for (const uint64_t end = std::min(file + kFilesPerDirectory, flags.files); file < end;
         ++file) {
      proto::TreeEntry& entry = *request.mutable_import_entries()->add_entries();
      entry.set_directory(directories[file / kFilesPerDirectory]);
      entry.set_name(FileName(file));
      entry.mutable_attr()->set_mode(S_IFREG | 0644);
    }
    return request.has_import_entries();
  };
  return Drive(clients, flags.depth, next, AllImported);
}

absl::Status LookUp(const Flags& flags) {
  ASSIGN_OR_RETURN(const Clients clients, ConnectAll(flags));
  ASSIGN_OR_RETURN(const auto directories,
                   Directories(*clients[0], "filled-", flags.directories(), /*make=*/false));
  std::mt19937_64 random(std::random_device{}());  // A repeated order would find a warm cache.
  const absl::Time deadline = flags.Deadline();
  const auto next = [&](size_t, proto::Request& request) {
    const uint64_t file = random() % flags.files;
    request.mutable_lookup()->set_directory(directories[file / kFilesPerDirectory]);
    request.mutable_lookup()->set_name(FileName(file));
    return absl::Now() < deadline;
  };
  return Drive(clients, flags.depth, next, IsFile);
}

absl::Status Create(const Flags& flags) {
  ASSIGN_OR_RETURN(const Clients clients, ConnectAll(flags));
  ASSIGN_OR_RETURN(const auto directories,
                   Directories(*clients[0], NewRandomId(), clients.size(), /*make=*/true));
  uint64_t file = 0;
  const absl::Time deadline = flags.Deadline();
  const auto next = [&](size_t client, proto::Request& request) {
    proto::Create& create = *request.mutable_create();
    create.set_directory(directories[client]);
    create.set_name(FileName(file++));
    create.set_mode(S_IFREG | 0644);
    return absl::Now() < deadline;
  };
  return Drive(clients, flags.depth, next, IsFile);
}

// Runs until it is killed. The renewals are spread over each second, so that each wakes metad.
absl::Status Idle(const Flags& flags) {
  ASSIGN_OR_RETURN(const Clients clients, ConnectAll(flags));
  ReportReady(flags.ready_fd);
  for (absl::Time due = absl::Now();;) {
    for (const auto& client : clients) {
      RETURN_IF_ERROR(client->Renew());
      due += absl::Seconds(1) / flags.clients;
      absl::SleepFor(due - absl::Now());
    }
  }
}

// RocksDB with metad's settings, on one thread. A create writes the name, the inode, the directory,
// the count of inodes and the call's outcome. A look-up reads the first two.
absl::Status RawRocksDb(const Flags& flags) {
  using metad::Key;
  using metad::Table;
  constexpr size_t kEntryBytes = 24;
  constexpr size_t kInodeBytes = 64;
  constexpr size_t kCountBytes = 3;
  constexpr size_t kOutcomeBytes = 170;
  constexpr uint64_t kCountShards = 1024;
  ASSIGN_OR_RETURN(
      const auto database,
      metad::Database::Open(flags.dir, {.create = true, .cache_bytes = flags.cache_mib * kMiB}));
  const auto inode = [&](uint64_t file) { return Key(Table::kInodes, flags.clients + file); };
  const auto entry = [&](uint64_t file) {
    return Key(Table::kEntries, file % flags.clients, absl::HashOf(file));
  };

  absl::Time start = absl::Now();
  for (uint64_t file = 0; file < flags.files; ++file) {
    const uint64_t client = file % flags.clients;
    const uint64_t slot = file / flags.clients % flags.depth;
    RETURN_IF_ERROR(database->log().Append({
        {entry(file), std::string(kEntryBytes, 'e')},
        {inode(file), std::string(kInodeBytes, 'i')},
        {Key(Table::kInodes, client), std::string(kInodeBytes, 'd')},
        {Key(Table::kInodeCounts, file % kCountShards), std::string(kCountBytes, 'n')},
        {Key(Table::kOutcomes, client, slot), std::string(kOutcomeBytes, 'o')},
    }));
  }
  Report(flags.files, start);

  std::mt19937_64 random(flags.files);
  std::string value;
  uint64_t lookups = 0;
  start = absl::Now();
  for (const absl::Time deadline = flags.Deadline(); absl::Now() < deadline; ++lookups) {
    const uint64_t file = random() % flags.files;
    for (const std::string& key : {entry(file), inode(file)}) {
      ASSIGN_OR_RETURN(const bool found, database->latest().Get(key, value));
      if (!found) return metad::Damaged(key);
    }
  }
  Report(lookups, start);
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  const std::map<std::string, absl::Status (*)(const Flags&)> loads = {{"fill", Fill},
                                                                       {"lookup", LookUp},
                                                                       {"create", Create},
                                                                       {"idle", Idle},
                                                                       {"rocksdb", RawRocksDb}};
  Flags flags;
  std::string load;
  CLI::App app("Puts load on metad, for bench/metad.", "metad_load");
  app.add_option("load", load)->required()->check(CLI::IsMember(loads));
  app.add_option("--cluster", flags.cluster, "The cluster's file");
  app.add_option("--dir", flags.dir, "For rocksdb: where to make the database");
  app.add_option("--cache", flags.cache_mib, "For rocksdb: its memory, in MiB");
  app.add_option("--files", flags.files, "To fill with, or look up")->check(CLI::PositiveNumber);
  app.add_option("--clients", flags.clients)->check(CLI::PositiveNumber);
  app.add_option("--depth", flags.depth, "Calls in flight for each client")
      ->check(CLI::Range(size_t{1}, kMaxCallsInFlight));
  app.add_option("--seconds", flags.seconds)->check(CLI::PositiveNumber);
  app.add_option("--ready-fd", flags.ready_fd, "For idle: gets a line once all have registered");
  CLI11_PARSE(app, argc, argv);

  const absl::Status status = loads.at(load)(flags);
  if (!status.ok()) std::cerr << "metad_load: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace millrace::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main(int argc, char** argv) { return millrace::bench::Main(argc, argv); }
