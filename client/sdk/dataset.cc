#include "millrace/dataset.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "client/sdk/dataset_state.h"
#include "common/checksum.h"
#include "common/error.h"

namespace millrace {
namespace {

using DatasetPtr = std::shared_ptr<const Dataset::State>;

// Fills in the rest of `state`, which has its client and format.
absl::StatusOr<DatasetPtr> Complete(Dataset::State state, const client::FileList::Record& record) {
  client::FileSystem& files = *state.client->files;
  client::Context context = state.client->NewContext();
  ASSIGN_OR_RETURN(auto list,
                   About(record->prefix(), client::FileList::Open(files, context, record)));
  state.files = {list.release(), DeleteUnlessInherited()};
  if (state.samples == nullptr) {
    ASSIGN_OR_RETURN(state.samples,
                     client::Samples::Cut(files, context, *state.files, state.format));
  }
  return std::make_shared<Dataset::State>(std::move(state));
}

absl::StatusOr<DatasetPtr> OpenDataset(const std::shared_ptr<Client::State>& client,
                                       std::string_view path, const Dataset::Patterns& include,
                                       proto::SampleFormat format) {
  client::Context context = client->NewContext();
  ASSIGN_OR_RETURN(const auto record,
                   About(path, client::FileList::Find(*client->files, context, path, include)));
  return Complete({.client = client, .format = std::move(format)}, record);
}

absl::Status CheckIndices(std::span<const uint64_t> indices, uint64_t size) {
  const auto beyond = std::ranges::find_if(indices, [&](uint64_t index) { return index >= size; });
  if (beyond == indices.end()) return absl::OkStatus();
  return Error(ERANGE, absl::StrCat("there is no sample ", *beyond, " in a dataset of ", size));
}

absl::Status FileHasChanged() {
  return Error(ESTALE, "it has changed since the dataset was opened");
}

}  // namespace

absl::StatusOr<client::Wanted> Dataset::State::Find(client::Context& context, uint64_t index,
                                                    bool again) const {
  const client::Samples::Location at = samples->Locate(InWhole(index));
  ASSIGN_OR_RETURN(client::NodePtr node, files->NodeAt(context, at.file, at.offset, again));
  if (samples->is_indexed() && !files->IsAsListed(at.file, *node)) return FileHasChanged();
  return client::Wanted{std::move(node), at.offset, at.length};
}

absl::StatusOr<Sample> Dataset::State::Make(uint64_t index, absl::StatusOr<Buffer> bytes) const {
  const client::Samples::Location at = samples->Locate(InWhole(index));
  if (bytes.ok() && bytes->size() != at.length.value_or(bytes->size())) bytes = FileHasChanged();
  RETURN_IF_ERROR(files->About(at.file, bytes.status()));
  Sample sample = samples->Make(InWhole(index), *std::move(bytes));
  sample.index = index;
  return sample;
}

absl::StatusOr<Dataset> Dataset::Files(const Client& client, std::string_view path,
                                       const Patterns& include) {
  ASSIGN_OR_RETURN(DatasetPtr state, OpenDataset(client.state_, path, include, {}));
  return Dataset(std::move(state));
}

absl::StatusOr<Dataset> Dataset::Records(const Client& client, std::string_view path,
                                         uint64_t record_size, uint64_t header,
                                         const Patterns& include) {
  proto::SampleFormat format;
  format.mutable_records()->set_size(record_size);
  format.mutable_records()->set_header(header);
  ASSIGN_OR_RETURN(DatasetPtr state, OpenDataset(client.state_, path, include, std::move(format)));
  return Dataset(std::move(state));
}

absl::StatusOr<Dataset> Dataset::Tar(const Client& client, std::string_view path,
                                     const Patterns& include) {
  proto::SampleFormat format;
  format.set_tar(true);
  ASSIGN_OR_RETURN(DatasetPtr state, OpenDataset(client.state_, path, include, std::move(format)));
  return Dataset(std::move(state));
}

uint64_t Dataset::size() const { return state_->size(); }

bool Dataset::is_live() const { return state_->files->record()->has_live(); }

uint64_t Dataset::fingerprint() const {
  const proto::SampleFormat& format = state_->format;
  const uint64_t whole =
      FingerprintNumbers(state_->files->Fingerprint(),
                         std::array<uint64_t, 4>{format.kind_case(), format.records().size(),
                                                 format.records().header(), size()});
  return state_->subset != nullptr ? FingerprintNumbers(whole, *state_->subset) : whole;
}

absl::StatusOr<std::string> Dataset::PathOf(uint64_t index) const {
  RETURN_IF_ERROR(CheckIndices({&index, 1}, size()));
  index = state_->InWhole(index);
  ASSIGN_OR_RETURN(const std::string path,
                   state_->files->PathOf(state_->samples->Locate(index).file));
  return path + state_->samples->Suffix(index);
}

absl::StatusOr<std::vector<Sample>> Dataset::Read(std::span<const uint64_t> indices) const {
  RETURN_IF_ERROR(CheckIndices(indices, size()));
  const client::Finder find = [&](client::Context& context, uint64_t item, bool again) {
    return state_->Find(context, indices[item], again);
  };
  std::vector<Sample> samples(indices.size());
  const auto waiting = state_->client->job().BeginWait();
  client::Context context = state_->client->NewContext();
  RETURN_IF_ERROR(ReadAll(*state_->client->files, find, context, indices.size(),
                          [&](uint64_t item, absl::StatusOr<Buffer> bytes) -> absl::Status {
                            ASSIGN_OR_RETURN(samples[item],
                                             state_->Make(indices[item], std::move(bytes)));
                            return absl::OkStatus();
                          }));
  return samples;
}

absl::StatusOr<Dataset> Dataset::Subset(std::span<const uint64_t> indices) const {
  RETURN_IF_ERROR(CheckIndices(indices, size()));
  auto subset = std::make_shared<std::vector<uint64_t>>(indices.begin(), indices.end());
  for (uint64_t& index : *subset) index = state_->InWhole(index);
  auto state = std::make_shared<State>(*state_);
  state->subset = std::move(subset);
  return Dataset(std::move(state));
}

absl::StatusOr<Dataset> Dataset::Reopen(const Client& client) const {
  State copy = *state_;
  copy.client = client.state_;
  ASSIGN_OR_RETURN(DatasetPtr state, Complete(std::move(copy), state_->files->record()));
  return Dataset(std::move(state));
}

std::string Dataset::Serialize() const {
  proto::Dataset record;
  *record.mutable_files() = *state_->files->record();
  *record.mutable_format() = state_->format;
  if (const auto& subset = state_->subset) {
    record.mutable_subset()->mutable_indices()->Add(subset->begin(), subset->end());
  }
  return record.SerializeAsString();
}

absl::StatusOr<Dataset> Dataset::Deserialize(const Client& client, std::string_view serialized) {
  proto::Dataset record;
  if (!record.ParseFromString(serialized) || !record.has_files())
    return Error(EINVAL, "these bytes are not a dataset");
  ASSIGN_OR_RETURN(DatasetPtr state, Complete({.client = client.state_, .format = record.format()},
                                              client::FileList::Record(record.release_files())));
  const Dataset whole(std::move(state));
  return record.has_subset() ? whole.Subset(record.subset().indices()) : whole;
}

}  // namespace millrace
