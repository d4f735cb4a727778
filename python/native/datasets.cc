#include "millrace/loader.h"
#include "python/native/calls.h"

namespace millrace::python {
namespace {

using Patterns = std::vector<nb::bytes>;

Dataset::Patterns PatternsOf(const Patterns& patterns) {
  Dataset::Patterns result;
  for (const nb::bytes& pattern : patterns) result.emplace_back(View(pattern));
  return result;
}

// Each is a Buffer, or a dict of them.
nb::list ContentsOf(std::vector<Sample>& samples) {
  nb::list list;
  for (Sample& sample : samples) {
    if (sample.members.empty()) {
      list.append(std::move(sample.contents));
      continue;
    }
    nb::dict members;
    for (Sample::Member& member : sample.members)
      members[Decode(member.extension)] = std::move(member.contents);
    list.append(members);
  }
  return list;
}

nb::list Paths(const Dataset& dataset) {
  nb::list paths;
  for (uint64_t index = 0; index < dataset.size(); ++index) {
    const absl::StatusOr<std::string> path = dataset.PathOf(index);
    Check(path.status());
    paths.append(Decode(*path));
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return paths;
}

void BindDataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def_static(
          "files",
          [](const Client& client, const nb::bytes& path, const Patterns& include) {
            return Call([&] { return Dataset::Files(client, View(path), PatternsOf(include)); });
          })
      .def_static("records",
                  [](const Client& client, const nb::bytes& path, uint64_t size, uint64_t header,
                     const Patterns& include) {
                    return Call([&] {
                      return Dataset::Records(client, View(path), size, header,
                                              PatternsOf(include));
                    });
                  })
      .def_static(
          "tar",
          [](const Client& client, const nb::bytes& path, const Patterns& include) {
            return Call([&] { return Dataset::Tar(client, View(path), PatternsOf(include)); });
          })
      .def_static("deserialize",
                  [](const Client& client, const nb::bytes& serialized) {
                    return Call([&] { return Dataset::Deserialize(client, View(serialized)); });
                  })
      .def("serialize",
           [](const Dataset& dataset) {
             const std::string serialized = Call([&] { return dataset.Serialize(); });
             return nb::bytes(serialized.data(), serialized.size());
           })
      .def("reopen",
           [](const Dataset& dataset, const Client& client) {
             return Call([&] { return dataset.Reopen(client); });
           })
      .def("subset",
           [](const Dataset& dataset, const std::vector<uint64_t>& indices) {
             return Call([&] { return dataset.Subset(indices); });
           })
      .def("read",
           [](const Dataset& dataset, const std::vector<uint64_t>& indices) {
             std::vector<Sample> samples = Call([&] { return dataset.Read(indices); });
             return ContentsOf(samples);
           })
      .def("path",
           [](const Dataset& dataset, uint64_t index) {
             return Decode(Call([&] { return dataset.PathOf(index); }));
           })
      .def("paths", Paths)
      .def("size", &Dataset::size)
      .def("is_live", &Dataset::is_live)
      .def("fingerprint", &Dataset::fingerprint);
}

void BindOptionsAndStats(nb::module_& module) {
  nb::enum_<LoaderOptions::Remainder>(module, "Remainder")
      .value("KEEP", LoaderOptions::Remainder::kKeep)
      .value("DROP", LoaderOptions::Remainder::kDrop)
      .value("PAD", LoaderOptions::Remainder::kPad);

  nb::class_<LoaderStats>(module, "Stats")
      .def("set_seconds",
           [](LoaderStats& stats, double storage, double decoding, double consumer) {
             stats.storage = absl::Seconds(storage);
             stats.decoding = absl::Seconds(decoding);
             stats.consumer = absl::Seconds(consumer);
           })
      .def("to_dict", [](const LoaderStats& stats) {
        nb::dict result;
        result["summary"] = stats.summary();
        result["bottleneck"] = stats.bottleneck();
        result["storage_seconds"] = absl::ToDoubleSeconds(stats.storage);
        result["decoding_seconds"] = absl::ToDoubleSeconds(stats.decoding);
        result["consumer_seconds"] = absl::ToDoubleSeconds(stats.consumer);
        result["batches"] = stats.batches;
        result["samples"] = stats.samples;
        result["bytes"] = stats.bytes;
        result["hedged_reads"] = stats.hedged_reads;
        result["provider"] = stats.provider;
        result["rdma"] = stats.rdma();
        return result;
      });
}

// The caller keeps `next` and `seek` apart.
void BindLoader(nb::module_& module) {
  nb::class_<Loader>(module, "Loader")
      .def_static("create",
                  [](const Dataset& dataset, uint64_t batch_size, bool shuffle, uint64_t seed,
                     uint64_t rank, uint64_t world_size, LoaderOptions::Remainder remainder,
                     uint64_t prefetch_bytes) {
                    return Call([&] {
                      return Loader::Create(dataset,
                                            {batch_size, shuffle, seed, rank, world_size, remainder,
                                             prefetch_bytes, /*warn_if_live=*/false});
                    });
                  })
      .def("next",
           [](Loader& loader) {
             std::vector<Sample> samples = Call([&] { return loader.Next(); });
             nb::list indices;
             for (const Sample& sample : samples) indices.append(sample.index);
             return nb::make_tuple(indices, ContentsOf(samples), loader.place().position);
           })
      .def("seek", [](Loader& loader, uint64_t epoch,
                      uint64_t position) { Call([&] { return loader.Seek({epoch, position}); }); })
      .def("steps", &Loader::steps)
      .def("interrupt", &Loader::Interrupt)
      .def("stats", &Loader::stats);
}

}  // namespace

void BindDatasets(nb::module_& module) {
  BindDataset(module);
  BindOptionsAndStats(module);
  BindLoader(module);
}

}  // namespace millrace::python
