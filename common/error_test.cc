#include "common/error.h"

#include "common/testing.h"
#include "proto/types.pb.h"

namespace millrace {
namespace {

TEST(Errors, EveryErrnoSurvivesContextAndTheWire) {
  for (int code = 1; code <= EHWPOISON; ++code) {
    proto::Error wire;
    ToProto(WithContext(Error(code, "why \xff"), "where"), &wire);
    ASSERT_TRUE(wire.ParseFromString(wire.SerializeAsString()));
    EXPECT_THAT(FromProto(wire), FailsSaying(code, "where: why \xff"));
  }
  EXPECT_OK(FromProto(proto::Error()));
  EXPECT_OK(WithContext(absl::OkStatus(), "where"));
}

TEST(Errors, WhatIsNoErrnoBecomesEio) {
  for (const int code : {0, -2, 512}) EXPECT_THAT(Error(code), FailsWith(EIO));
  EXPECT_THAT(absl::NotFoundError("foreign"), FailsWith(EIO));
}

}  // namespace
}  // namespace millrace
