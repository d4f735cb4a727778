#include "client/sdk/state.h"

#include "common/error.h"
#include "common/text.h"

namespace millrace {

FileInfo InfoOf(const proto::Attr& attr) {
  return {.inode = attr.inode(),
          .mode = attr.mode(),
          .links = attr.nlink(),
          .uid = attr.uid(),
          .gid = attr.gid(),
          .size = attr.size(),
          .accessed = absl::FromUnixNanos(attr.atime()),
          .modified = absl::FromUnixNanos(attr.mtime()),
          .changed = absl::FromUnixNanos(attr.ctime()),
          .layout = {.copies = attr.layout().copies(),
                     .stripe_width = attr.layout().stripe_width(),
                     .chunk_size = attr.layout().chunk_size(),
                     .data_shards = attr.layout().data_shards(),
                     .codec = static_cast<Codec>(attr.layout().codec())}};
}

proto::Layout ProtoOf(const Layout& layout) {
  proto::Layout result;
  result.set_copies(layout.copies);
  result.set_stripe_width(layout.stripe_width);
  result.set_chunk_size(layout.chunk_size);
  result.set_data_shards(layout.data_shards);
  result.set_codec(static_cast<proto::Codec>(layout.codec));
  return result;
}

absl::Status About(std::string_view path, const absl::Status& status) {
  return status.ok() ? status : WithContext(status, Quote(path));
}

}  // namespace millrace
