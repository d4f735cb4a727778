"""Exposes the active pixi environment as @conda: the C++ toolchain, libraries and tools."""

def _abseil_flags(lib):
    return sorted([
        "-l" + path.basename.removeprefix("lib").removesuffix(".so")
        for path in lib.readdir()
        if path.basename.startswith("libabsl_") and path.basename.endswith(".so") and
           not any([word in path.basename for word in ["test", "mock", "matchers", "log_flags"]])
    ])

def _conda_repository(ctx):
    prefix = ctx.getenv("CONDA_PREFIX")
    if not prefix:
        fail("CONDA_PREFIX is not set: run Bazel as `./run bazel`")

    # Bazel does not track the environment's headers, so the package list goes into every command.
    packages = sorted([p.basename for p in ctx.path(prefix + "/conda-meta").readdir(watch = "yes")])
    for tool in ["etcd", "grpc_cpp_plugin", "protoc"]:
        ctx.symlink(prefix + "/bin/" + tool, tool)
    ctx.symlink(prefix + "/lib/python3.12/site-packages/nanobind", "nanobind")
    ctx.symlink(prefix + "/include/python3.12", "python")
    ctx.template("BUILD.bazel", Label("//bazel:conda.BUILD.tpl"), {
        "%{abseil}": " ".join(_abseil_flags(ctx.path(prefix + "/lib"))),
        "%{prefix}": prefix,
        "%{stamp}": str(hash(" ".join(packages))),
    })

conda_repository = repository_rule(
    implementation = _conda_repository,
    local = True,
    configure = True,
)
