// Who gets in at all, and as whom.

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/admin/administrator.h"
#include "client/cluster_status.h"
#include "common/metad_channel.h"
#include "common/trust/signer.h"
#include "proto/metad_service.grpc.pb.h"
#include "tests/security/fixture.h"

namespace millrace {
namespace {

class TokensTest : public SecurityTest {
 protected:
  void ExpectMetadRefuses(const ClusterConfig& config, std::string_view words) {
    EXPECT_THAT(ConnectWith(config), FailsSaying(EACCES, words));
    EXPECT_THAT(FetchClusterStatus(config, absl::Minutes(1)), FailsWith(EACCES));
    ExpectNoAdministrator(config);
  }

  void ExpectNoAdministrator(const ClusterConfig& config) {
    admin::Administrator metad(config);
    for (const char* call :
         {"list_tokens {}", "revoke_token: '1'", "check_metadata {}", "list_blobs {}",
          "add_token { name: 'x' claims { serial: 9 } }", "change_target { target: 1 }"}) {
      EXPECT_THAT(metad.Ask(FromText<proto::AdminRequest>(call)), FailsWith(EACCES)) << call;
    }
    EXPECT_THAT(metad.StreamBackup([](std::string_view) { return Error(EIO, "leaked"); }),
                FailsWith(EACCES));
  }

  // Its grants are genuine, so only the pass stands in the way.
  void ExpectTargetsRefuse(const proto::Pass& pass, std::string_view words) {
    RawClient intruder(cluster_.config());
    const client::Extent extent = intruder.FirstExtent(Inode("/teams/a/data"));
    const TargetId target = extent.blob->targets[0];
    intruder.targets().SetPass(pass);
    EXPECT_THAT(intruder.Read(extent), FailsSaying(EACCES, words));
    for (const char* call : {"ping {}", "list { blob: 1 }", "write { chunks { blob: 99 } }"}) {
      EXPECT_THAT(intruder.Call(target, FromText<proto::ChunkRequest>(call)),
                  FailsSaying(EACCES, words));
    }
  }

  static proto::Pass PassOf(const ClusterConfig& signer, const Bearer& bearer) {
    proto::Pass pass;
    Signer(signer.Key().value()).SignPass(bearer, pass);
    return pass;
  }
};

TEST_F(TokensTest, NoToken) {
  ExpectMetadRefuses(cluster_.config().WithToken(""), "wants a token");
  ExpectTargetsRefuse({}, "no token");
}

TEST_F(TokensTest, NoTls) {
  const ClusterConfig plain{.id = cluster_.config().id, .metads = cluster_.config().metads};
  EXPECT_THAT(ConnectWith(plain), FailsSaying(EACCES, "wants a token"));
  EXPECT_THAT(FetchClusterStatus(plain, absl::Minutes(1)), testing::Not(IsOk()));
}

TEST_F(TokensTest, Forged) {
  ClusterConfig forged = Token(kUser);
  char& letter = forged.token[forged.token.size() - 5];
  letter = letter == 'A' ? 'B' : 'A';
  ExpectMetadRefuses(forged, "not made by this cluster");
  proto::Pass pass = PassOf(cluster_.config(), {.serial = 1, .expires = 1});
  pass.clear_expires();
  ExpectTargetsRefuse(pass, "no token");
}

TEST_F(TokensTest, OfAnotherCluster) {
  ClusterConfig other = ClusterConfig::New(cluster_.config().metads).value();
  other.id = cluster_.config().id;
  ExpectMetadRefuses(other, "certificate of another cluster");
  ExpectMetadRefuses(cluster_.config().WithToken(other.TokenToShow()), "not made by this cluster");
  ExpectTargetsRefuse(PassOf(other, {}), "no token");
}

TEST_F(TokensTest, NeverRecorded) {
  const auto claims = FromText<proto::Claims>("serial: 99");
  ExpectMetadRefuses(
      cluster_.config().WithToken(MakeToken(cluster_.config().Key().value(), claims)), "no record");
}

TEST_F(TokensTest, Expired) {
  ExpectMetadRefuses(Token("expires: 1"), "expired");
  ExpectTargetsRefuse(PassOf(cluster_.config(), {.serial = 1, .expires = 1}), "expired");
}

TEST_F(TokensTest, ExpiresUnderAClientThatIsConnected) {
  absl::StatusOr<Client> client;
  for (int seconds = 2; !client.ok(); seconds *= 2) {  // However slow the machine is.
    client = ConnectWith(Token("expires: $0", absl::ToUnixSeconds(absl::Now()) + seconds));
  }
  EXPECT_TRUE(Eventually([&] { return !client->Stat("/teams").ok(); }));
  EXPECT_THAT(client->Stat("/teams"), FailsSaying(EACCES, "expired"));
}

TEST_F(TokensTest, RevokedAtOnceAndForGoodWithAllThatWasNarrowedFromIt) {
  const ClusterConfig mount = Token("");
  const ClusterConfig handed =
      mount.WithToken(NarrowToken(mount.token, FromText<proto::Claims>(kUser)).value());
  const ClusterConfig bystander = Token(kUser);
  RawClient running(handed);
  const client::Extent extent = running.FirstExtent(Inode("/teams/a/data"));
  EXPECT_TRUE(Holds(running.Read(extent), ours_));

  Revoke(mount);
  EXPECT_THAT(running.Ask("get_attr { inode: 1 }"), FailsSaying(EACCES, "revoked"));
  for (uint32_t target = 1; target <= 3; ++target) {
    const auto ping = FromText<proto::ChunkRequest>("ping {}");
    EXPECT_TRUE(
        Eventually([&] { return ErrnoOf(running.Call(TargetId(target), ping)) == EACCES; }));
  }
  EXPECT_THAT(running.Read(extent), FailsSaying(EACCES, "revoked"));

  cluster_.StopMetad();
  cluster_.StartMetad();
  ExpectMetadRefuses(mount, "revoked");
  ExpectMetadRefuses(handed, "revoked");
  EXPECT_TRUE(Holds(ReadFile(ConnectWith(bystander).value(), "/teams/a/data"), ours_));
}

TEST_F(TokensTest, NoTokenAdministersOrJoinsAsATarget) {
  const ClusterConfig handed = cluster_.config().WithToken(
      NarrowToken(cluster_.config().TokenToShow(), FromText<proto::Claims>("user {}")).value());
  for (const ClusterConfig& config : {Token(""), Token("user {}"), handed}) {
    ExpectNoAdministrator(config);
    ASSERT_OK_AND_ASSIGN(const auto status, FetchClusterStatus(config, absl::Minutes(1)));
    EXPECT_EQ(status.client_list_size(), 0);

    const HostPort& metad = config.metads.front();
    const auto stub = proto::Metad::NewStub(OpenMetadChannel(config, metad));
    std::array<grpc::ClientContext, 2> contexts;
    proto::HeartbeatReply beat;
    proto::SweepReply sweep;
    EXPECT_THAT(MetadCallFailure(metad, stub->SendHeartbeat(contexts.data(), {}, &beat)),
                FailsWith(EACCES));
    EXPECT_THAT(MetadCallFailure(metad, stub->FindOrphans(&contexts[1], {}, &sweep)),
                FailsWith(EACCES));
  }
  EXPECT_EQ(FetchClusterStatus(cluster_.config(), absl::Minutes(1)).value().client_list_size(), 2);
}

TEST_F(TokensTest, AUserCannotActAsAnother) {
  Chmod("/teams/b/data", 0600);
  RawClient user(Token(kUser));
  for (const std::string& who :
       {absl::StrCat("uid: ", geteuid()), std::string("uid: 1000 checked: true")}) {
    const uint64_t file = Inode("/teams/b/data");
    EXPECT_THAT(user.Ask("credentials { $0 } get_extents { inode: $1 }", who, file),
                FailsWith(EACCES));
    EXPECT_THAT(user.Ask("credentials { $0 } set_attr { inode: $1 mode: 0666 }", who, file),
                FailsWith(EPERM));
    EXPECT_EQ(user.Ask("credentials { $0 } get_attr { inode: $1 }", who, file).value().node->map,
              nullptr);
  }
  const auto made = user.Ask("credentials { uid: 7 gid: 7 } create { directory: $0 name: 'f' }",
                             Inode("/teams/a"));
  EXPECT_EQ(made.value().node->attr.uid(), 1000);
  EXPECT_EQ(made.value().node->attr.gid(), 1000);
}

TEST_F(TokensTest, AWriterCannotPassNewBytesOffAsTheCompactionOfASetIdFile) {
  Chmod("/teams/a/data", 04777);
  const proto::Attr file =
      admin_.Ask("get_attr { inode: $0 }", Inode("/teams/a/data")).value().node->attr;
  RawClient user(Token(kUser));
  EXPECT_THAT(user.Ask("commit { inode: $0 rewrite_of: $1 extents { length: 1 data: 'x' } }",
                       file.inode(), file.data_version()),
              FailsWith(EPERM));
  EXPECT_OK(user.Ask(
      "repack { entries { attr { inode: $0 data_version: $1 } extents { length: 1 data: 'x' } } }",
      file.inode(), file.data_version()));
  EXPECT_TRUE(Holds(admin_.Read(admin_.FirstExtent(file.inode())), ours_));
}

TEST_F(TokensTest, AMountsTokenSpeaksForAnybody) {
  RawClient mount(Token(""));
  const auto made =
      mount.Ask("credentials { uid: 7 } create { directory: $0 name: 'f' }", Inode("/teams/a"));
  EXPECT_EQ(made.value().node->attr.uid(), 7);
}

TEST_F(TokensTest, AReadOnlyTokenChangesNothing) {
  ASSERT_OK(client_.CreateSnapshot("/teams/a", "v1"));
  const ClusterConfig token = Token("read_only: true");
  ASSERT_OK_AND_ASSIGN(const Client client, ConnectWith(token));
  EXPECT_TRUE(Holds(ReadFile(client, "/teams/a/data"), ours_));
  EXPECT_TRUE(Holds(ReadFile(client, "/teams/a/.snapshots/v1/data"), ours_));
  EXPECT_THAT(client.Open("/teams/a/data", O_RDWR), FailsWith(EROFS));

  RawClient raw(token);
  for (const char* call :
       {"create", "link", "remove", "rename", "set_attr", "set_xattr", "allocate", "abandon",
        "commit", "fallocate", "copy_range", "import_entries", "publish_snapshot",
        "delete_snapshot", "publish_tree", "find_sparse_packs", "repack", "apply_layouts"}) {
    EXPECT_THAT(raw.Ask("$0 {}", call), FailsWith(EROFS)) << call;
  }
  EXPECT_THAT(raw.Ask("open_view { inode: 1 snapshot_name: 'x' }"), FailsWith(EROFS));

  // Not even with another client's grant.
  const proto::BlobRecord blob = admin_.Ask("allocate { layout { copies: 1 chunk_size: 65536 } }")
                                     .value()
                                     .response.allocated(0);
  const auto write = FromText<proto::ChunkRequest>(
      "write { chunks { blob: $0 generation: 1 length: 1 checksums: 0 grant: $1 } }", blob.id(),
      blob.write_grant());
  EXPECT_THAT(raw.Call(TargetId(blob.targets(0)), write), FailsSaying(EACCES, "read-only"));
}

}  // namespace
}  // namespace millrace
