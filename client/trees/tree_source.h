// A tree as a stream of pages, whether it is live or lies in a snapshot.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "client/snapshots/frozen_tree.h"

namespace millrace::client {

class TreeSource {
 public:
  virtual ~TreeSource() = default;

  // Pages are as in proto::ScanView, and the first starts with the root. Their inode numbers only
  // tell the entries apart. It must not be called after the page that is `finished`.
  virtual absl::StatusOr<proto::TreePage> Next(Context& context) = 0;

  // Gives `visit` each page that is left, until that fails.
  absl::Status ForEachPage(Context& context,
                           absl::FunctionRef<absl::Status(const proto::TreePage&)> visit);

  // Says in `call` what keeps the blobs of its extents alive.
  virtual void VouchFor(proto::Import& call) const = 0;
};

// A live tree at one instant. metad scans the next page while the caller works on the last.
class ViewSource final : public TreeSource {
 public:
  // With a name, it is for making that snapshot of `root`.
  static absl::StatusOr<std::unique_ptr<ViewSource>> Open(
      Metadata& metadata, Context& context, InodeId root,
      std::optional<std::string_view> snapshot_name = std::nullopt);
  ViewSource(const ViewSource&) = delete;
  ViewSource& operator=(const ViewSource&) = delete;
  ~ViewSource() override;

  uint64_t id() const { return id_; }
  absl::StatusOr<proto::TreePage> Next(Context& context) override;
  void VouchFor(proto::Import& call) const override { call.set_view(id_); }

 private:
  ViewSource(Session& session, proto::Credentials who, uint64_t id, proto::TreePage root)
      : session_(session), who_(std::move(who)), id_(id), root_(std::move(root)) {}

  proto::Request NewRequest() const;

  Session& session_;
  const proto::Credentials who_;
  const uint64_t id_;
  std::optional<proto::TreePage> root_;  // Until it has been given.
  uint64_t next_page_ = 0;
  Session::CallPtr scan_;
};

// The part of a snapshot under one entry. EACCES if the caller may not read all of it.
class SnapshotSource final : public TreeSource {
 public:
  SnapshotSource(std::shared_ptr<FrozenTree> tree, uint32_t root)
      : tree_(std::move(tree)), pending_{{.children = {.begin = root, .end = root + 1}}} {}

  absl::StatusOr<proto::TreePage> Next(Context& context) override;
  void VouchFor(proto::Import& call) const override { call.set_snapshot(tree_->record().id()); }

 private:
  struct Pending {
    uint64_t directory = 0;
    Manifest::Children children;
  };

  // Gives roughly how many bytes it has added.
  absl::StatusOr<uint64_t> Add(const Context& context, uint64_t directory, uint32_t number,
                               proto::TreePage& page);

  const std::shared_ptr<FrozenTree> tree_;
  std::deque<Pending> pending_;  // None is empty.
};

}  // namespace millrace::client
