"""pytest_test: test files, run by the pinned pytest against the Python package."""

load("//tools/packaging:suite.bzl", "declare_bundled_suite")
load(":binary.bzl", "EXECUTABLE_ATTRS", "python_executable")
load(":library.bzl", "collect_roots", "collect_runfiles")

PytestInfo = provider(
    "What a test needs beside pytest, torch and the package under test.",
    fields = ["env", "files", "roots", "srcs"],
)

# How the Hugging Face clients find their cache, mirror, proxy and certificates.
_HUB_ENV = [
    "CURL_CA_BUNDLE",
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
    "HF_HUB_OFFLINE",
    "HOME",
    "HTTPS_PROXY",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
    "https_proxy",
    "no_proxy",
]

def _pytest_test_impl(ctx):
    env = {key: ctx.expand_location(value, ctx.attr.data) for key, value in ctx.attr.env.items()}
    own = ctx.attr.srcs + ctx.attr._harness + [ctx.attr._config]
    tests = [src for src in ctx.files.srcs if src.basename != "conftest.py"]
    return [
        python_executable(
            ctx,
            args = ["-c", ctx.file._config.short_path] + [test.short_path for test in tests],
            deps = own + [ctx.attr._pytest] + ctx.attr.package,
            roots = [ctx.workspace_name],
        ),
        RunEnvironmentInfo(env, inherited_environment = _HUB_ENV if ctx.attr.hub else []),
        PytestInfo(
            env = env,
            files = collect_runfiles(ctx, own + ctx.attr.data + ctx.attr.deps).files,
            roots = collect_roots([ctx.workspace_name], ctx.attr.deps + own),
            srcs = tests,
        ),
    ]

_pytest_test = rule(
    _pytest_test_impl,
    attrs = EXECUTABLE_ATTRS | {
        "env": attr.string_dict(),
        "hub": attr.bool(),
        "package": attr.label_list(),
        "srcs": attr.label_list(allow_files = [".py"], allow_empty = False),
        "_config": attr.label(default = "//:pyproject.toml", allow_single_file = True),
        "_harness": attr.label_list(
            default = ["//tests:conftest.py", "//third_party/python:runfiles"],
            allow_files = True,
        ),
        "_main": attr.label(default = ":run_pytest.py", allow_single_file = True),
        "_pytest": attr.label(default = "//third_party/python:pytest"),
    },
    test = True,
)

def pytest_test(name, hub = False, package = Label("//python"), tags = [], **kwargs):
    """A pytest run over `srcs`. Unless it is tagged "no-bundle", it joins //tests:gpu_bundle.

    Args:
      name: The name of the target.
      hub: Whether it downloads from the Hugging Face hub, into the user's cache. The bundle's
        runner has no network, so this implies "no-bundle".
      package: The package under test, or None.
      tags: Bazel's tags.
      **kwargs: `srcs`, `data`, `deps`, `env` (with $(rlocationpath) expanded), and the attributes
        of any test.
    """
    _pytest_test(
        name = name,
        hub = hub,
        package = [package] if package else [],
        # It runs on this machine's interpreter and GPU, which Bazel knows nothing about.
        tags = tags + ["no-remote"] + (["no-bundle", "no-sandbox", "requires-network"] if hub else []),
        **kwargs
    )
    declare_bundled_suite()
