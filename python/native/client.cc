#include "millrace/client.h"

#include <algorithm>
#include <functional>

#include "python/native/calls.h"

namespace millrace::python {
namespace {

using Request = std::tuple<nb::bytes, uint64_t, std::optional<uint64_t>, bool>;

// Inode, mode, uid, gid, size, and mtime in nanoseconds.
nb::tuple Describe(const FileInfo& info) {
  return nb::make_tuple(info.inode, info.mode, info.uid, info.gid, info.size,
                        absl::ToUnixNanos(info.modified));
}

nb::tuple Describe(const Quota& quota) {
  return nb::make_tuple(quota.used_bytes, quota.used_files, quota.limit_bytes, quota.limit_files);
}

// Gives a Buffer or an OSError for each.
nb::list ReadMany(const Client& client, const std::vector<Request>& wanted) {
  std::vector<ReadRequest> requests;
  requests.reserve(wanted.size());
  for (const auto& [path, offset, length, follow_link] : wanted) {
    requests.push_back({std::string(View(path)), offset, length, follow_link});
  }
  nb::list results;
  for (absl::StatusOr<Buffer>& result : Call([&] { return client.ReadBuffers(requests); })) {
    results.append(result.ok() ? nb::cast(*std::move(result)) : OsError(result.status()));
  }
  return results;
}

nb::list List(const Client& client, const nb::bytes& path) {
  nb::list entries;
  for (const DirectoryEntry& entry : Call([&] { return client.List(View(path)); })) {
    entries.append(nb::make_tuple(Decode(entry.name), Describe(entry.info)));
  }
  return entries;
}

// A method that takes paths, and gives nothing.
template <typename Method>
auto OnPath(Method method) {
  return [method](const Client& client, const nb::bytes& path) {
    Call([&] { return method(client, View(path)); });
  };
}
template <typename Method>
auto OnPaths(Method method) {
  return [method](const Client& client, const nb::bytes& from, const nb::bytes& to) {
    Call([&] { return method(client, View(from), View(to)); });
  };
}

// Signal handlers run between steps.
constexpr size_t kStep = size_t{256} << 20;

size_t ReadInto(const File& file, uint64_t offset, std::span<char> buffer) {
  for (size_t done = 0;;) {
    const std::span<char> step = buffer.subspan(done, std::min(kStep, buffer.size() - done));
    const size_t count = Call([&] { return file.Read(offset + done, step); });
    done += count;
    if (count < kStep) return done;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

nb::bytes Read(const File& file, uint64_t offset, Py_ssize_t size) {
  const auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, size));
  if (!bytes.is_valid()) throw nb::python_error();
  const size_t count = ReadInto(file, offset, {PyBytes_AsString(bytes.ptr()), bytes.size()});
  return count == bytes.size() ? bytes : nb::bytes(bytes.c_str(), count);
}

size_t Write(const File& file, uint64_t offset, nb::handle buffer) {
  const Memory memory(buffer, /*writable=*/false);
  const std::span<const char> bytes = memory.bytes();
  for (size_t done = 0; done < bytes.size(); done += kStep) {
    if (done != 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
    Call([&] {
      return file.Write(offset + done, bytes.subspan(done, std::min(kStep, bytes.size() - done)));
    });
  }
  return bytes.size();
}

// The caller keeps `close` apart from all other calls.
void BindFile(nb::module_& module) {
  nb::class_<File>(module, "File")
      .def("read_into",
           [](const File& file, uint64_t offset, nb::handle buffer) {
             return ReadInto(file, offset, Memory(buffer, /*writable=*/true).bytes());
           })
      .def("read", Read)
      .def("write", Write)
      .def("truncate",
           [](const File& file, uint64_t size) { Call([&] { return file.Truncate(size); }); })
      .def("stat", [](const File& file) { return Describe(Call([&] { return file.Stat(); })); })
      .def("sync", [](const File& file) { Call([&] { return file.Sync(); }); })
      .def("close", [](File& file) { Call([&] { return file.Close(); }); })
      .def("drop", [](File& file) {
        Call([&] {
          const File dropped = std::move(file);
          return absl::OkStatus();
        });
      });
}

}  // namespace

void BindClient(nb::module_& module) {
  BindFile(module);
  module.def("resolve", [](const nb::bytes& path, const nb::bytes& cluster) {
    const ClusterPath found =
        Call([&] { return Client::Resolve(View(path), {.cluster = std::string(View(cluster))}); });
    return nb::make_tuple(found.configuration, nb::bytes(found.path.data(), found.path.size()),
                          found.read_only);
  });
  module.def("connect", [](const std::string& configuration) {
    return Call([&] {
      return Client::Connect({.configuration = configuration, .interrupted = Interrupted});
    });
  });
  nb::class_<Client>(module, "Client")
      .def("disconnect", [](const Client& client) { Call([&] { return client.Disconnect(); }); })
      .def("open", [](const Client& client, const nb::bytes& path,
                      int flags) { return Call([&] { return client.Open(View(path), flags); }); })
      .def("open_atomic",
           [](const Client& client, const nb::bytes& path, bool exclusive) {
             return Call([&] { return client.OpenAtomic(View(path), exclusive); });
           })
      .def("read_many", ReadMany)
      .def("stat",
           [](const Client& client, const nb::bytes& path) {
             return Describe(Call([&] { return client.Stat(View(path)); }));
           })
      .def("list", List)
      .def("get_quota",
           [](const Client& client, const nb::bytes& path) {
             return Describe(Call([&] { return client.GetQuota(View(path)); }));
           })
      .def(
          "set_quota",
          [](const Client& client, const nb::bytes& path, std::optional<uint64_t> bytes,
             std::optional<uint64_t> files) {
            return Describe(Call([&] { return client.SetQuota(View(path), {bytes, files}); }));
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def("mkdir",
           OnPath([](const Client& client, auto path) { return client.MakeDirectory(path); }))
      .def("rmdir", OnPath(std::mem_fn(&Client::RemoveDirectory)))
      .def("unlink", OnPath(std::mem_fn(&Client::Unlink)))
      .def("rename", OnPaths(std::mem_fn(&Client::Rename)))
      .def("clone", OnPaths([](const Client& client, auto from, auto to) {
             return client.Clone(from, to);
           }));
}

}  // namespace millrace::python
