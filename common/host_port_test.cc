#include "common/host_port.h"

#include "common/testing.h"

namespace millrace {
namespace {

TEST(HostPort, RoundTrips) {
  for (const char* text : {"127.0.0.1:7700", "node-1.rack_2:0", "[::1]:65535", "[fe80::1%ib0]:1"}) {
    ASSERT_OK_AND_ASSIGN(const HostPort address, HostPort::Parse(text));
    EXPECT_EQ(address.ToString(), text);
  }
}

TEST(HostPort, RefusesWhatIsNoAddress) {
  for (const char* text : {"", "host", "7700", ":1", "host:", "host:65536", "host:-1", "host:x",
                           "::1:80", "[::1]", "[]:1", "a b:1", "http://a:1", "a:+1", "a: 1"}) {
    EXPECT_THAT(HostPort::Parse(text), FailsSaying(EINVAL, "HOST:PORT")) << text;
  }
}

TEST(HostPort, LoopbackIsToldBySpelling) {
  for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "localhost"}) {
    EXPECT_TRUE(HostPort{.host = host}.IsLoopback()) << host;
  }
  for (const char* host :
       {"0.0.0.0", "::", "192.0.2.1", "127.0.0.1.invalid", "localhost.invalid"}) {
    EXPECT_FALSE(HostPort{.host = host}.IsLoopback()) << host;
  }
}

}  // namespace
}  // namespace millrace
