#include "common/power_cut/simulated_disk.h"

#include <algorithm>
#include <random>

namespace millrace {
namespace {

void Shorten(SimulatedDisk::File& file, size_t size) {
  file.bytes = std::make_shared<std::string>(*file.bytes, 0, size);
  file.size = file.bytes->size();
  file.flushed = std::min(file.flushed, file.size);
}

void Tear(SimulatedDisk::File& file, std::mt19937_64& random) {
  const size_t size = file.size;
  const uint64_t fate = random() % 4;
  if (fate == 0) return;
  Shorten(file, file.flushed + (fate == 1 ? 0 : random() % (size - file.flushed)));
  if (fate != 3) return;
  file.bytes->resize(size);
  file.size = size;
}

}  // namespace

SimulatedDisk::Image SimulatedDisk::Capture() const {
  const std::scoped_lock lock(mutex_);
  return image_;
}

void SimulatedDisk::Restore(Image image) {
  const std::scoped_lock lock(mutex_);
  image_ = std::move(image);
}

void SimulatedDisk::LosePower(uint64_t seed) {
  std::mt19937_64 random(seed);
  const std::scoped_lock lock(mutex_);
  image_.names = {image_.names[seed == kWorstCut ? 0 : random() % image_.names.size()]};
  for (const auto& [name, id] : image_.names.front()) {
    File& file = image_.files[id];
    if (file.flushed == file.size) continue;
    seed == kWorstCut ? Shorten(file, file.flushed) : Tear(file, random);
    file.flushed = file.size;
  }
}

void SimulatedDisk::Ignore(std::optional<Flush> kind) {
  const std::scoped_lock lock(mutex_);
  ignored_ = kind;
}

void SimulatedDisk::FlushEverything() {
  Change([&] {
    for (File& file : image_.files) file.flushed = file.size;
    image_.names = {image_.names.back()};
  });
}

std::optional<SimulatedDisk::FileId> SimulatedDisk::Find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = image_.names.back().find(name);
  return found == image_.names.back().end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> SimulatedDisk::List() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, id] : image_.names.back()) names.push_back(name);
  return names;
}

size_t SimulatedDisk::SizeOf(FileId file) const {
  const std::scoped_lock lock(mutex_);
  return image_.files[file].size;
}

size_t SimulatedDisk::Read(FileId file, size_t offset, size_t size, char* into) const {
  const std::scoped_lock lock(mutex_);
  const File& from = image_.files[file];
  if (offset >= from.size) return 0;
  return from.bytes->copy(into, std::min(size, from.size - offset), offset);
}

void SimulatedDisk::Change(const std::function<void()>& change) {
  {
    const std::scoped_lock lock(mutex_);
    change();
  }
  if (step_) step_();
}

SimulatedDisk::Names& SimulatedDisk::ChangeNames() {
  return image_.names.emplace_back(Names(image_.names.back()));
}

SimulatedDisk::FileId SimulatedDisk::Create(const std::string& name) {
  FileId file = 0;
  Change([&] {
    ChangeNames()[name] = file = image_.files.size();
    image_.files.push_back({.bytes = std::make_shared<std::string>()});
  });
  return file;
}

bool SimulatedDisk::Rename(const std::string& from, const std::string& to) {
  bool found = false;
  Change([&] {
    Names& names = ChangeNames();
    const auto entry = names.extract(from);
    found = !entry.empty();
    if (found) names[to] = entry.mapped();
  });
  return found;
}

bool SimulatedDisk::Remove(const std::string& name) {
  bool found = false;
  Change([&] { found = ChangeNames().erase(name) > 0; });
  return found;
}

void SimulatedDisk::Append(FileId file, std::string_view bytes) {
  Change([&] {
    File& to = image_.files[file];
    if (to.bytes->size() != to.size) Shorten(to, to.size);  // The rest is a later image's.
    to.bytes->append(bytes);
    to.size += bytes.size();
  });
}

void SimulatedDisk::Truncate(FileId file, size_t size) {
  if (size < SizeOf(file)) Change([&] { Shorten(image_.files[file], size); });
}

void SimulatedDisk::FlushFile(FileId file, Flush kind) {
  Change([&] {
    if (ignored_ != kind) image_.files[file].flushed = image_.files[file].size;
  });
}

void SimulatedDisk::FlushDirectory() {
  Change([&] {
    if (ignored_ != Flush::kDirectory) image_.names = {image_.names.back()};
  });
}

}  // namespace millrace
