#include "client/metadata/metadata.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/container/inlined_vector.h"
#include "client/metadata/pages.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/permission.h"

namespace millrace::client {
namespace {

using Files = absl::InlinedVector<InodeId, 2>;

// See Cache::BeginMove. A directory has a lease of its own wherever it is.
Files FilesThatMayMove(Metadata& metadata, const Cache& cache, Context& context,
                       const proto::Request& request) {
  Files files;
  const auto add = [&](uint64_t directory, std::string_view name) {
    if (!cache.HoldsLease(InodeId(directory))) return;
    const NodePtr node = metadata.Lookup(context, InodeId(directory), name).value_or(nullptr);
    if (node != nullptr && !S_ISDIR(node->attr.mode())) files.push_back(node->id());
  };
  if (request.has_link()) files.emplace_back(request.link().inode());
  if (request.link().replace()) add(request.link().directory(), request.link().name());
  if (request.has_remove()) add(request.remove().directory(), request.remove().name());
  if (request.has_rename()) {
    const proto::Rename& rename = request.rename();
    if (rename.from_directory() != rename.to_directory())
      add(rename.from_directory(), rename.from_name());
    add(rename.to_directory(), rename.to_name());
  }
  return files;
}

}  // namespace

absl::StatusOr<NodePtr> Metadata::Lookup(Context& context, InodeId directory,
                                         std::string_view name) {
  if (name.size() > kMaxNameLength) return Error(ENAMETOOLONG);
  std::optional<Cache::Hit> hit = cache_.FindName(directory, name);
  (hit ? hits_ : misses_).Add();
  if (!hit) {
    if (const std::optional<Cache::Page> page = cache_.BeginFill(directory)) {
      Fill(context, directory, *page);
      hit = cache_.FindName(directory, name);
    }
  }
  if (hit) {
    if (!MayAccess(hit->directory->attr, context.who, X_OK)) return Error(EACCES);
    return std::move(hit->node);
  }
  proto::Request request = context.NewRequest();
  request.mutable_lookup()->set_directory(directory.value());
  request.mutable_lookup()->set_name(name);
  ASSIGN_OR_RETURN(Answer answer, Ask(context, std::move(request)));
  return std::move(answer.node);
}

// A failure ends the filling, and is left for the look-up itself to meet.
void Metadata::Fill(Context& context, InodeId directory, Cache::Page page) {
  const absl::StatusOr<Answer> answer =
      Ask(context, ListRequest(context, directory, page.cursor, page.limit));
  std::optional<uint64_t> next;
  if (answer.ok() && !answer->entries.empty() && !answer->response.listing().finished()) {
    next = answer->response.listing().entries().rbegin()->cursor();
  }
  cache_.EndFill(directory, next);
}

absl::StatusOr<NodePtr> Metadata::Get(Context& context, InodeId inode, bool opening) {
  NodePtr node = cache_.Find(inode);
  // No lease keeps an inode that has no name from being freed.
  const bool is_hit = node != nullptr && (node->attr.nlink() != 0 || !opening);
  (is_hit ? hits_ : misses_).Add();
  if (is_hit) return node;
  proto::Request request = context.NewRequest();
  request.mutable_get_attr()->set_inode(inode.value());
  request.mutable_get_attr()->set_opening(opening);
  return AskForNode(context, std::move(request));
}

absl::StatusOr<Answer> Metadata::GetExtents(Context& context, InodeId inode, uint64_t offset,
                                            bool with_live_bytes) {
  proto::Request request = context.NewRequest();
  proto::GetExtents& call = *request.mutable_get_extents();
  call.set_inode(inode.value());
  call.set_offset(offset);
  call.set_length(kMaxFileSize - offset);
  call.set_with_live_bytes(with_live_bytes);
  ASSIGN_OR_RETURN(Answer answer, Ask(context, std::move(request)));
  if (answer.node == nullptr || answer.node->map == nullptr || !answer.node->map->Covers(offset)) {
    return Incomplete();
  }
  return answer;
}

absl::StatusOr<Answer> Metadata::Ask(Context& context, proto::Request request,
                                     uint64_t registration) {
  const Files moving = FilesThatMayMove(*this, cache_, context, request);
  for (const InodeId file : moving) cache_.BeginMove(file);
  if (!moving.empty()) session_.Settle();
  absl::StatusOr<Answer> answer =
      session_.Ask(std::move(request), context.patience,
                   registration != 0 ? registration : context.registration);
  for (const InodeId file : moving) cache_.EndMove(file);
  if (answer.ok() && (answer->response.changed() || cache_.HasDropped())) session_.Settle();
  return answer;
}

absl::StatusOr<NodePtr> Metadata::AskForNode(Context& context, proto::Request request) {
  ASSIGN_OR_RETURN(Answer answer, Ask(context, std::move(request)));
  if (answer.node == nullptr) return Incomplete();
  return std::move(answer.node);
}

}  // namespace millrace::client
