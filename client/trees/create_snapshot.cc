// Making a snapshot.

#include <sys/stat.h>

#include <random>

#include "client/manifest/builder.h"
#include "client/trees/operations.h"
#include "client/trees/tree_source.h"
#include "common/error.h"
#include "common/stripes.h"

namespace millrace::client {
namespace {

uint64_t RandomSalt() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

absl::StatusOr<std::unique_ptr<Handle>> NewManifestFile(FileSystem& files, Context& context,
                                                        InodeId directory) {
  proto::Create call;
  call.set_directory(directory.value());
  call.set_mode(S_IFREG | S_IRUSR | S_IWUSR);
  call.set_unnamed(true);
  ASSIGN_OR_RETURN(NodePtr node, files.Create(context, std::move(call)));
  return files.OpenCreated(context, std::move(node), O_WRONLY);
}

// The manifest must survive whatever its files do. And it is not compressed, since a grant for one
// tiny file in it would then reach its neighbours.
absl::Status FitLayout(FileSystem& files, Context& context, const Handle& manifest,
                       const proto::TreePage& page) {
  proto::SetAttr call;
  proto::Layout& layout = *call.mutable_layout() = manifest.LastKnown()->attr.layout();
  const uint32_t before = layout.copies();
  for (const proto::BlobRecord& blob : page.blobs()) {
    layout.set_copies(std::max(layout.copies(), LossesSurvived(blob) + 1));
  }
  if (layout.copies() == before && layout.codec() == proto::CODEC_NONE) return absl::OkStatus();
  layout.clear_codec();
  // There may be too few targets for a wider code.
  if (layout.copies() != before) layout.clear_data_shards();
  call.set_inode(manifest.inode().value());
  return files.SetAttr(context, std::move(call)).status();
}

}  // namespace

absl::StatusOr<proto::Snapshot> CreateSnapshot(FileSystem& files, Context& context,
                                               proto::Snapshot description,
                                               const OnProgress& progress) {
  const InodeId directory(description.directory());
  if (!IsLive(directory)) return SnapshotsAreReadOnly();
  Metadata& metadata = files.data_path().metadata;
  RETURN_IF_ERROR(files.FlushAll(context));
  ASSIGN_OR_RETURN(const auto view,
                   ViewSource::Open(metadata, context, directory, description.name()));
  ASSIGN_OR_RETURN(const auto file, NewManifestFile(files, context, directory));

  uint64_t size = 0;
  const auto append = [&](const std::string& bytes) {
    const uint64_t offset = std::exchange(size, size + bytes.size());
    return file->Write(context, offset, bytes);
  };
  ManifestBuilder builder;
  const auto add_page = [&](const proto::TreePage& page) {
    RETURN_IF_ERROR(builder.Add(page));
    RETURN_IF_ERROR(FitLayout(files, context, *file, page));
    RETURN_IF_ERROR(append(builder.TakePacked()));
    if (progress) progress(builder.files(), builder.bytes());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(view->ForEachPage(context, add_page));
  description.set_files(builder.files());
  description.set_bytes(builder.bytes());
  ASSIGN_OR_RETURN(const std::string index, std::move(builder).Finish(RandomSalt()));
  context.patience.NoteProgress();
  RETURN_IF_ERROR(file->Flush(context));  // A clone of a tiny file must not keep the index stored.
  RETURN_IF_ERROR(append(index));
  RETURN_IF_ERROR(file->Flush(context));
  description.set_manifest(file->inode().value());
  description.set_manifest_size(size);

  context.patience.NoteProgress();
  proto::Request request = context.NewRequest();
  request.mutable_publish_snapshot()->set_view(view->id());
  *request.mutable_publish_snapshot()->mutable_snapshot() = std::move(description);
  ASSIGN_OR_RETURN(const Answer answer, metadata.Ask(context, std::move(request)));
  if (answer.response.snapshots().empty()) return Incomplete();
  return answer.response.snapshots(0);
}

}  // namespace millrace::client
