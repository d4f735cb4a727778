#include "common/message_socket.h"

#include <sys/socket.h>

#include <array>
#include <random>

#include "absl/log/check.h"
#include "common/limits.h"
#include "common/testing.h"
#include "proto/types.pb.h"

namespace millrace {
namespace {

class MessageSocketTest : public testing::Test {
 protected:
  MessageSocketTest() {
    std::array<int, 2> ends{};
    PCHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    sender_.emplace(UniqueFd(ends[0]));
    receiver_.emplace(UniqueFd(ends[1]));
  }

  static std::string Header(uint32_t length) {
    return {reinterpret_cast<const char*>(&length), sizeof length};
  }
  void SendRaw(std::string_view bytes) {
    CHECK_EQ(send(sender_->fd(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
  }
  void ReceiveWhatHasArrived() {
    while (const auto message = receiver_->Receive().value()) received_.emplace_back(*message);
  }

  std::optional<MessageSocket> sender_;
  std::optional<MessageSocket> receiver_;
  std::vector<std::string> received_;
};

TEST_F(MessageSocketTest, FramesMayBeSplitAnywhere) {
  std::mt19937_64 random(1);
  std::vector<std::string> sent;
  std::string stream;
  for (int i = 0; i < 200; ++i) {
    sent.push_back(Noise(i, random() % 50'000 >> random() % 20));
    stream += Header(sent.back().size()) + sent.back();
  }
  for (std::string_view rest = stream; !rest.empty();) {
    const std::string_view part = rest.substr(0, 1 + (random() % 30'000 >> random() % 20));
    SendRaw(part);
    rest.remove_prefix(part.size());
    ReceiveWhatHasArrived();
  }
  EXPECT_TRUE(received_ == sent);
}

TEST_F(MessageSocketTest, TheLargestMessageGoesInPartsAndKeepsItsPlace) {
  proto::Error small;
  small.set_code(EIO);
  proto::Error largest;
  largest.set_message(std::string(kMaxMessageBytes - 5, 'x'));
  ASSERT_EQ(largest.ByteSizeLong(), kMaxMessageBytes);
  sender_->Queue(largest);
  EXPECT_FALSE(sender_->Flush().value());
  sender_->Queue(small);
  while (!sender_->Flush().value()) ReceiveWhatHasArrived();
  ReceiveWhatHasArrived();
  EXPECT_TRUE(received_ == (std::vector{largest.SerializeAsString(), small.SerializeAsString()}));
}

TEST_F(MessageSocketTest, TellsOfMessagesThatItHasAlreadyRead) {
  SendRaw(Header(1) + "a" + Header(1) + "b" + Header(2) + "c");
  EXPECT_EQ(receiver_->Receive().value(), "a");
  EXPECT_TRUE(receiver_->HasMessage());
  EXPECT_EQ(receiver_->Receive().value(), "b");
  EXPECT_FALSE(receiver_->HasMessage());
}

TEST_F(MessageSocketTest, RefusesAnOversizedMessageByItsLengthAlone) {
  SendRaw(Header(1) + "a" + Header(kMaxMessageBytes + 1));
  EXPECT_EQ(receiver_->Receive().value(), "a");
  EXPECT_THAT(receiver_->Receive(), FailsWith(EMSGSIZE));
}

TEST_F(MessageSocketTest, AClosedPeerIsAnErrorAndHalfAMessageIsNone) {
  SendRaw(Header(2) + "a");
  sender_.reset();
  EXPECT_THAT(receiver_->Receive(), FailsWith(ECONNRESET));
  receiver_->Queue(proto::Error());
  EXPECT_THAT(receiver_->Flush(), FailsWith(EPIPE));
}

}  // namespace
}  // namespace millrace
