// Requests with random fields must neither crash metad, nor hang it, nor break its store's rules.

#include <sys/stat.h>

#include <atomic>
#include <random>
#include <thread>

#include "metad/testing/invariants.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Fills messages by reflection, so that it also covers the calls and fields of the future. Most
// values are plausible, or few requests would get past the first check.
class Fuzzer {
 public:
  explicit Fuzzer(uint64_t seed) : random_(seed) {}

  proto::Request NextRequest() {
    proto::Request request;
    const auto* calls = proto::Request::descriptor()->FindOneofByName("call");
    const FieldDescriptor* call = calls->field(static_cast<int>(Below(calls->field_count())));
    Fill(*proto::Request::GetReflection()->MutableMessage(&request, call));
    if (Below(8) == 0) Fill(*request.mutable_credentials());
    request.set_want_leases(Below(4) == 0);
    if (request.has_commit() && Below(4) != 0) MakePlausible(*request.mutable_commit());
    if (request.has_create() && Below(4) != 0) {
      request.mutable_create()->clear_unnamed();
      request.mutable_create()->clear_to_replace();
    }
    return request;
  }

  void Learn(const proto::Response& response) {
    const proto::Attr& attr = response.node().attr();
    if (attr.version() == 1) {
      (attr.nlink() == 0      ? unnamed_
       : S_ISDIR(attr.mode()) ? directories_
                              : inodes_)
          .push_back(attr.inode());
    }
    if (response.has_tree_page() && response.count() != 0) views_.push_back(response.count());
    for (const proto::BlobRecord& blob : response.allocated()) blobs_.push_back(blob.id());
    successes += response.changed() ? 1 : 0;
  }

  uint64_t Below(uint64_t bound) { return random_() % bound; }

  int successes = 0;

 private:
  uint64_t Recent(const std::vector<uint64_t>& ids) {
    return ids[Below(8) == 0 ? 0 : ids.size() - 1 - Below(std::min<size_t>(ids.size(), 6))];
  }

  uint64_t Number(std::string_view field) {
    constexpr std::array<uint64_t, 6> kEdges = {
        0, UINT32_MAX, kMaxFileSize - 1, kMaxFileSize, kMaxFileSize + 1, UINT64_MAX};
    constexpr std::array<uint64_t, 4> kModes = {040777, 0100666, 0100666, 0120777};
    if (Below(20) == 0) return Below(2) == 0 ? kEdges[Below(kEdges.size())] : random_();
    if (field.ends_with("directory")) return Recent(directories_);
    if (field.ends_with("inode")) return Recent(Below(5) == 0 ? directories_ : inodes_);
    if (field == "blob" || field == "id" || field == "written") return Recent(blobs_);
    if (field == "tree" || field == "manifest") return Recent(unnamed_);
    if (field == "view") return Below(2) == 0 ? 0 : Recent(views_);
    if (field == "mode") return kModes[Below(kModes.size())];
    if (field == "chunk_size") return kMinChunkSize;
    if (field.starts_with("limit_") && Below(8) != 0) return Below(2) * kGiB;
    return Below(field.ends_with("offset") || field == "length" || field == "size" ? 100 : 4);
  }

  std::string Bytes() {
    constexpr std::array kNames = {"user.a", "b", "c", "d", "system.posix_acl_default", ".."};
    return Below(10) == 0 ? Noise(random_(), Below(300)) : kNames[Below(kNames.size())];
  }

  void FillField(Message& message, const FieldDescriptor* field) {
    const auto& reflection = *message.GetReflection();
    const uint64_t number = Number(field->name());
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Fill(field->is_repeated() ? *reflection.AddMessage(&message, field)
                                         : *reflection.MutableMessage(&message, field));
      case FieldDescriptor::CPPTYPE_UINT64:
        return field->is_repeated() ? reflection.AddUInt64(&message, field, number)
                                    : reflection.SetUInt64(&message, field, number);
      case FieldDescriptor::CPPTYPE_UINT32:
        return field->is_repeated() ? reflection.AddUInt32(&message, field, number)
                                    : reflection.SetUInt32(&message, field, number);
      case FieldDescriptor::CPPTYPE_INT64:
        return reflection.SetInt64(&message, field, static_cast<int64_t>(number));
      case FieldDescriptor::CPPTYPE_BOOL:
        return reflection.SetBool(&message, field, Below(3) == 0);
      case FieldDescriptor::CPPTYPE_ENUM:
        return reflection.SetEnumValue(&message, field, static_cast<int>(Below(4)));
      case FieldDescriptor::CPPTYPE_STRING:
        return reflection.SetString(&message, field, Bytes());
      default:
        FAIL() << "teach the fuzzer the type of " << field->full_name();
    }
  }

  void Fill(Message& message) {
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor* field = message.GetDescriptor()->field(i);
      const uint64_t times =
          field->is_repeated() ? Below(3) : (field->has_presence() ? Below(2) : 1);
      for (uint64_t time = 0; time < times; ++time) FillField(message, field);
    }
  }

  void MakePlausible(proto::Commit& commit) {
    for (proto::NewBlob& blob : *commit.mutable_blobs()) blob.set_size(200);
    for (proto::Extent& extent : *commit.mutable_extents()) {
      extent.set_blob(commit.blobs().empty() ? 0 : commit.blobs(0).id());
      if (extent.blob() == 0) extent.set_length(extent.data().size());
      if (extent.blob() != 0) extent.clear_data();
    }
  }

  std::mt19937_64 random_;
  std::vector<uint64_t> directories_ = {1};
  std::vector<uint64_t> inodes_ = {1};
  std::vector<uint64_t> blobs_ = {1};
  std::vector<uint64_t> unnamed_ = {1};
  std::vector<uint64_t> views_ = {1};
};

TEST(FuzzTest, OneClientThroughPowerCuts) {
  TestMetad metad;
  TestClient client(metad);
  Fuzzer fuzzer(1);
  for (int step = 1; step <= 90000 && !HasFailure(); ++step) {
    const proto::Response response = client.Call(fuzzer.NextRequest());
    ASSERT_NE(response.error().code(), EIO) << step << ": " << response.error().message();
    fuzzer.Learn(response);
    if (step % 100 == 0) client.Renew();
    if (step % 50 == 0) metad.ReclaimAll();
    if (step % 3000 == 0) {
      metad.Restart(/*lost_batches=*/fuzzer.Below(5));
      ExpectConsistent(metad.view());
      ASSERT_EQ(client.Reconnect(), 0);
    }
  }
  EXPECT_GT(fuzzer.successes, 2000);
}

TEST(FuzzTest, ManyClientsAtOnce) {
  TestMetad metad;
  std::atomic<int> running = 4;
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      TestClient client(metad);
      client.answers_recalls = true;
      Fuzzer fuzzer(seed);
      for (int step = 1; step <= 5000; ++step) {
        const proto::Response response = client.Call(fuzzer.NextRequest());
        EXPECT_THAT(response.error().code(),
                    testing::Not(testing::AnyOf(EIO, EDEADLK, ECONNRESET)));
        fuzzer.Learn(response);
        if (step % 100 == 0) client.Renew();
        if (step % 1000 == 0) client.Reconnect();
      }
      client.Send(Parse<proto::ClientMessage>("goodbye: true"));
      --running;
    });
  }
  while (running > 0) {
    metad.core().KeepTime();
    metad.ReclaimAll();
    metad.TakeOrders(1);
    ExpectConsistent(*metad.core().tables().store.Snapshot());
    absl::SleepFor(absl::Milliseconds(10));
  }
}

}  // namespace
}  // namespace millrace::metad
