#include "metad/files/homes.h"

#include <algorithm>

namespace millrace::metad {
namespace {

auto FindHome(proto::InodeRecord& inode, const proto::InodeRecord::Home& place) {
  return std::ranges::find_if(*inode.mutable_homes(), [&](const proto::InodeRecord::Home& home) {
    return home.directory() == place.directory() && home.listed_in() == place.listed_in();
  });
}

}  // namespace

void SetSoleHome(proto::InodeRecord& inode, uint64_t directory, uint64_t listed_in) {
  inode.clear_homes();
  inode.add_homes()->set_directory(directory);
  inode.mutable_homes(0)->set_listed_in(listed_in);
}

void NoteFurtherName(proto::InodeRecord& inode, const proto::InodeRecord::Home& place) {
  if (inode.attr().parent() != 0) SetSoleHome(inode, inode.attr().parent(), inode.listed_in());
  if (const auto home = FindHome(inode, place); home != inode.mutable_homes()->end()) {
    home->set_further_names(home->further_names() + 1);
  } else {
    *inode.add_homes() = place;
  }
}

void NoteNameDropped(proto::InodeRecord& inode, const proto::InodeRecord::Home& place) {
  if (inode.attr().parent() != 0) {
    return SetSoleHome(inode, inode.attr().parent(), inode.listed_in());
  }
  const auto home = FindHome(inode, place);
  if (home == inode.mutable_homes()->end()) return;
  if (home->further_names() > 0) {
    home->set_further_names(home->further_names() - 1);
  } else if (inode.homes_size() > 1) {
    inode.mutable_homes()->erase(home);
  }
}

void NoteNameMoved(proto::InodeRecord& inode, const proto::InodeRecord::Home& from,
                   const proto::InodeRecord::Home& to) {
  NoteFurtherName(inode, to);
  auto& homes = *inode.mutable_homes();
  if (FindHome(inode, from) == homes.begin() && homes[0].further_names() == 0) {
    homes.SwapElements(0, static_cast<int>(FindHome(inode, to) - homes.begin()));
  }
  NoteNameDropped(inode, from);
}

}  // namespace millrace::metad
