"""The BUILD file of @conda. conda.bzl fills in the placeholders."""

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

package(default_visibility = ["//visibility:public"])

PREFIX = "%{prefix}"

exports_files(["etcd", "grpc_cpp_plugin", "protoc"])

filegroup(name = "empty")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = [
        "-isystem",
        PREFIX + "/include",
        "-DCONDA_ENV_STAMP=%{stamp}",
        # The abseil libraries are built with NDEBUG, and their headers must agree. Use CHECK.
        "-DNDEBUG",
        "-fno-omit-frame-pointer",
        "-fno-semantic-interposition",
        "-Wall",
        "-Werror=unused-function",
        # It takes the sources of a unit (cc.bzl) for headers.
        "-Wno-subobject-linkage",
    ],
    compiler = "gcc",
    cpu = "k8",
    # Not PREFIX itself: Bazel's outputs lie under it, and it would track none of our headers.
    cxx_builtin_include_directories = [
        PREFIX + "/" + directory
        for directory in ["include", "lib/gcc", "x86_64-conda-linux-gnu"]
    ],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        "-L" + PREFIX + "/lib",
        "-Wl,-rpath," + PREFIX + "/lib",
        "-Wl,-rpath-link," + PREFIX + "/lib",
        "-Wl,--as-needed",
        "-Wl,--allow-shlib-undefined",
    ],
    # libstdc++ refers to libpthread weakly. If --as-needed drops it, std::mutex stops locking.
    link_libs = ["-lstdc++", "-lm", "-ldl", "-lrt", "-Wl,--no-as-needed", "-lpthread"],
    opt_compile_flags = ["-O2"],
    supports_start_end_lib = False,
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: PREFIX + "/bin/x86_64-conda-linux-gnu-" + tool
        for tool in "ar cpp dwp gcc gcov ld llvm-cov nm objcopy objdump strip".split(" ")
    },
    toolchain_identifier = "conda",
)

cc_toolchain(
    name = "cc",
    all_files = ":empty",
    ar_files = ":empty",
    as_files = ":empty",
    compiler_files = ":empty",
    dwp_files = ":empty",
    linker_files = ":empty",
    objcopy_files = ":empty",
    strip_files = ":empty",
    supports_param_files = True,
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":cc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_library(
    name = "absl",
    linkopts = "%{abseil}".split(" "),
    deps = ["@//bazel:sanitizer_shim"],
)

cc_library(
    name = "protobuf",
    defines = ["PROTOBUF_USE_DLLS"],
    linkopts = ["-lprotobuf", "-lutf8_validity"],
    deps = [":absl"],
)

cc_library(
    name = "grpc",
    linkopts = ["-lgrpc++", "-lgrpc", "-lgpr"],
    deps = [":protobuf"],
)

cc_library(
    name = "openssl",
    linkopts = ["-lssl", "-lcrypto"],
)

cc_library(
    name = "spdlog",
    defines = ["SPDLOG_COMPILED_LIB", "SPDLOG_SHARED_LIB", "SPDLOG_FMT_EXTERNAL"],
    linkopts = ["-lspdlog", "-lfmt"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = ["-lgmock_main", "-lgmock", "-lgtest"],
)

cc_library(
    name = "fuse3",
    defines = ["FUSE_USE_VERSION=317", "_FILE_OFFSET_BITS=64"],
    linkopts = ["-lfuse3"],
)

cc_library(
    name = "prometheus",
    linkopts = ["-lprometheus-cpp-core"],
)

cc_library(
    name = "aws_s3",
    linkopts = ["-laws-cpp-sdk-s3", "-laws-cpp-sdk-core", "-laws-crt-cpp"],
)

[cc_library(name = name, linkopts = ["-l" + name]) for name in ["fabric", "isal", "rocksdb", "uring", "zstd"]]

cc_library(
    name = "bindings",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = ["-fvisibility=hidden", "-fno-strict-aliasing"],
    defines = [
        "NB_DOMAIN=millrace",  # Shares no state with other modules that use nanobind.
        "Py_LIMITED_API=0x030C0000",  # One build serves Python 3.12 and later.
    ],
    includes = ["nanobind/ext/robin_map/include", "nanobind/include", "python"],
    textual_hdrs = glob(["nanobind/ext/**/*.h", "nanobind/include/**/*.h", "nanobind/src/*", "python/**/*.h"]),
)

cc_library(
    name = "libfuzzer",
    testonly = True,
    linkopts = [
        "-Wl,--wrap=__sanitizer_cov_trace_pc",
        PREFIX + "/lib/clang/22/lib/linux/libclang_rt.fuzzer_no_main-x86_64.a",
    ],
)

# Header-only.
[cc_library(name = name) for name in ["cli11", "httplib", "json", "toml"]]
