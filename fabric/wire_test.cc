#include "fabric/wire.h"

#include <random>

#include "common/testing.h"

namespace millrace::fabric {
namespace {

std::string Encoded(const Message& message) {
  std::string bytes(EncodedSize(message), '\0');
  Encode(message, bytes.data());
  return bytes;
}

TEST(WireTest, RoundTrips) {
  const Header header{
      .kind = Kind::kRequest, .code = 1, .caller = 2, .session = 3, .call = 4, .data = {5, 6, 7}};
  const std::string bytes = Encoded({header, "name", "body"});
  const Message decoded = Decode(bytes).value_or(Message());
  EXPECT_EQ(decoded.header, header);
  EXPECT_EQ(decoded.sender, "name");
  EXPECT_EQ(decoded.body, "body");
}

TEST(WireTest, RefusesWhatIsOutOfBounds) {
  const auto accepts = [](const Message& message) { return Decode(Encoded(message)).has_value(); };
  EXPECT_TRUE(accepts({.body = std::string(kMaxMessageSize, 'x')}));
  EXPECT_FALSE(accepts({.body = std::string(kMaxMessageSize + 1, 'x')}));
  EXPECT_FALSE(accepts({.sender = std::string(kMaxNameSize + 1, 'x')}));
  EXPECT_FALSE(accepts({.header = {.kind = Kind{0}}}));
  EXPECT_FALSE(accepts({.header = {.data = {.length = kMaxBufferSize + 1}}}));
  EXPECT_FALSE(accepts({.header = {.data = {.address = ~uint64_t{0}, .length = 1}}}));
  EXPECT_FALSE(accepts({.header = {.kind = Kind::kReply, .data = {.length = 2}}, .body = "x"}));
}

TEST(WireTest, WhateverDecodesEncodesToTheSameBytes) {
  std::mt19937_64 random(1);
  const std::string valid = Encoded({{.kind = Kind::kRequest}, "name", "body"});
  for (int i = 0; i < 20000; ++i) {
    std::string bytes = valid;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    bytes.resize(bytes.size() - random() % 12);
    if (const std::optional<Message> message = Decode(bytes)) {
      ASSERT_EQ(Encoded(*message), bytes);
    }
  }
}

}  // namespace
}  // namespace millrace::fabric
