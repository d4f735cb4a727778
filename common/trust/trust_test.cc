#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "common/cluster_config.h"
#include "common/message_socket.h"
#include "common/testing.h"
#include "common/trust/signer.h"
#include "common/trust/token.h"

namespace millrace {
namespace {

TEST(ExitDeathTest, OpenSslWorksToTheVeryEnd) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not used it yet.
  const auto use_before_and_during_exit = [] {
    std::atexit([] { _exit(MakeKeyAndCertificate().ok() ? 0 : 1); });
    CHECK_OK(MakeKeyAndCertificate());
    std::exit(2);
  };
  EXPECT_EXIT(use_before_and_during_exit(), testing::ExitedWithCode(0), "");
}

class TrustTest : public testing::Test {
 protected:
  static proto::Claims ClaimsOfUser(uint32_t uid) {
    proto::Claims claims;
    claims.set_serial(7);
    claims.mutable_user()->set_uid(uid);
    return claims;
  }
  static proto::Token Unpack(std::string_view text) {
    std::string bytes;
    proto::Token token;
    CHECK(absl::WebSafeBase64Unescape(text.substr(4), &bytes) && token.ParseFromString(bytes));
    return token;
  }
  static std::string Pack(const proto::Token& token) {
    return "mr1." + absl::WebSafeBase64Escape(token.SerializeAsString());
  }

  const ClusterConfig config_ = ClusterConfig::New({{"localhost", 1}}).value();
  const ClusterConfig other_ = ClusterConfig::New({{"localhost", 1}}).value();
  const ClusterKey key_ = config_.Key().value();
};

TEST_F(TrustTest, FilesKeepTheirSecretsAndErrorsDoNotQuoteThem) {
  ASSERT_OK_AND_ASSIGN(const auto again, ClusterConfig::Parse(config_.ToString(), "f"));
  EXPECT_EQ(again.key, config_.key);
  EXPECT_THAT(config_.WithToken(config_.TokenToShow()).Key(), FailsSaying(EACCES, "administrator"));

  const auto complaint = [](const ClusterConfig& config) {
    return std::string(ClusterConfig::Parse(config.ToString(), "f").status().message());
  };
  ClusterConfig wrong = config_;
  wrong.key = other_.key;
  EXPECT_EQ(complaint(wrong), R"(f, line 3: "key" does not belong to the certificate)");
  wrong.key = config_.key.substr(0, 100);
  EXPECT_EQ(complaint(wrong),
            R"(f, line 3: "key" has been cut short or altered: copy the file again)");
  wrong = config_.WithToken("mr1.Cg");
  EXPECT_EQ(complaint(wrong), R"(f, line 4: "token" has been cut short or altered)");
  wrong.certificate.clear();  // A token must never travel in the clear.
  EXPECT_EQ(complaint(wrong), R"(f: "certificate" is missing)");
}

TEST_F(TrustTest, NoBitOfATokenCanBeChanged) {
  const proto::Token token = Unpack(MakeToken(key_, ClaimsOfUser(1000)));
  ASSERT_OK(VerifyToken(key_, Pack(token)));
  EXPECT_THAT(VerifyToken(other_.Key().value(), Pack(token)), FailsWith(EACCES));
  for (const auto field : {&proto::Token::mutable_claims, &proto::Token::mutable_tag}) {
    proto::Token forged = token;
    std::string& bytes = *(forged.*field)();
    for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
      const char before = bytes[bit / 8];
      bytes[bit / 8] = static_cast<char>(before ^ (1 << (bit % 8)));
      EXPECT_THAT(VerifyToken(key_, Pack(forged)), FailsWith(EACCES));
      bytes[bit / 8] = before;
    }
    bytes.clear();
    EXPECT_THAT(VerifyToken(key_, Pack(forged)), FailsWith(EACCES));
  }
}

TEST_F(TrustTest, ANarrowedTokenCannotBeWidened) {
  proto::Claims narrowing = ClaimsOfUser(1000);
  narrowing.mutable_user()->set_checked(true);
  narrowing.set_read_only(true);
  ASSERT_OK_AND_ASSIGN(const std::string narrow, NarrowToken(config_.TokenToShow(), narrowing));
  ASSERT_OK_AND_ASSIGN(const Bearer bearer, VerifyToken(key_, narrow));
  EXPECT_FALSE(bearer.is_administrator);
  EXPECT_TRUE(bearer.read_only);
  EXPECT_EQ(bearer.serial, 0);
  EXPECT_EQ(bearer.user.value().uid(), 1000);
  EXPECT_FALSE(bearer.user.value().checked());

  proto::Token stripped = Unpack(narrow);
  stripped.clear_narrowing();
  EXPECT_THAT(VerifyToken(key_, Pack(stripped)), FailsWith(EACCES));
  EXPECT_THAT(NarrowToken(narrow, ClaimsOfUser(0)), FailsWith(EACCES));
}

TEST_F(TrustTest, AUsersTokenCannotBeNarrowedToAnotherUser) {
  proto::Token token = Unpack(MakeToken(key_, ClaimsOfUser(1000)));
  token.set_narrowing(ClaimsOfUser(0).SerializeAsString());
  token.set_tag(HmacSha256(token.tag(), token.narrowing()));
  EXPECT_THAT(VerifyToken(key_, Pack(token)), FailsSaying(EACCES, "other users"));
}

TEST_F(TrustTest, AGrantIsForOneRangeOfOneBlobOfOneCluster) {
  const Signer signer(key_);
  const Grant grant = signer.SignRead(BlobId(5), Grant::Around(kFrameSize + 1, kFrameSize));
  EXPECT_TRUE(grant.Covers(kFrameSize, 2 * uint64_t{kFrameSize}));
  EXPECT_FALSE(grant.Covers(kFrameSize - 1, 2));
  EXPECT_FALSE(grant.Covers(kFrameSize, (2 * kFrameSize) + 1));
  EXPECT_FALSE(grant.Covers(kFrameSize, UINT64_MAX));
  EXPECT_TRUE(signer.IsGenuine(BlobId(5), grant));
  EXPECT_FALSE(signer.IsGenuine(BlobId(6), grant));
  EXPECT_FALSE(signer.IsGenuine(BlobId(5), {0, grant.end, grant.tag}));
  EXPECT_FALSE(signer.IsGenuine(BlobId(5), {grant.begin, grant.end + 1, grant.tag}));
  EXPECT_FALSE(Signer(other_.Key().value()).IsGenuine(BlobId(5), grant));
  EXPECT_NE(signer.SignWrite(BlobId(5), 1), signer.SignRead(BlobId(5), {.begin = 1}).tag);
}

class TlsTest : public TrustTest {
 protected:
  // Gives how the handshake ended for the client.
  absl::Status Connect(const std::string& trusted) {
    std::array<int, 2> ends{};
    PCHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    client_ = std::make_unique<MessageSocket>(UniqueFd(ends[0]));
    server_ = std::make_unique<MessageSocket>(UniqueFd(ends[1]));
    client_->Encrypt(TlsContext::ForClient(trusted).value());
    server_->Encrypt(TlsContext::ForServer(key_).value());
    while (!client_->CanQueue() || !server_->CanQueue()) {
      RETURN_IF_ERROR(client_->Receive().status());
      RETURN_IF_ERROR(server_->Receive().status());
    }
    return absl::OkStatus();
  }

  std::unique_ptr<MessageSocket> client_;
  std::unique_ptr<MessageSocket> server_;
};

TEST_F(TlsTest, MessagesOfAnySizeArriveWholeAndInOrder) {
  ASSERT_OK(Connect(config_.certificate));
  std::vector<std::string> sent;
  for (const size_t size : {0, 1, 16'377, 16'384, 100, 3'000'000, 5, 5}) {
    proto::Error message;
    message.set_message(Noise(size, size));
    client_->Queue(message);
    sent.push_back(message.SerializeAsString());
  }
  std::vector<std::string> received;
  for (bool flushed = false; !flushed;) {
    flushed = client_->Flush().value();
    while (const auto bytes = server_->Receive().value()) received.emplace_back(*bytes);
  }
  EXPECT_TRUE(received == sent);
  EXPECT_FALSE(server_->HasMessage());
}

TEST_F(TlsTest, NothingIsLegibleOnTheWireAndAChangedBitIsNoticed) {
  ASSERT_OK(Connect(config_.certificate));
  proto::Error message;
  message.set_message("a file's name");
  client_->Queue(message);
  ASSERT_TRUE(client_->Flush().value());
  std::string wire(1024, '\0');
  wire.resize(recv(server_->fd(), wire.data(), wire.size(), 0));
  EXPECT_THAT(wire, testing::Not(testing::HasSubstr("name")));
  wire[10] ^= 1;
  ASSERT_EQ(send(client_->fd(), wire.data(), wire.size(), 0), std::ssize(wire));
  EXPECT_THAT(server_->Receive(), FailsWith(EPROTO));
}

TEST_F(TlsTest, AClientTrustsOnlyItsOwnClustersCertificate) {
  EXPECT_THAT(Connect(other_.certificate), FailsSaying(EACCES, "another cluster"));
}

}  // namespace
}  // namespace millrace
