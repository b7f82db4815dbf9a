"""test_bundle: a wheel and its tests in one archive, for a machine with no Bazel or network."""

load("//tools/python:library.bzl", "rlocation")
load("//tools/python:pytest.bzl", "PytestInfo")
load(":action.bzl", "ACTION_ATTRS", "pack")

_SuiteInfo = provider("The pytest tests in a test suite.", fields = ["tests"])

def _suite_aspect_impl(target, ctx):
    if PytestInfo in target:
        return [_SuiteInfo(tests = [target[PytestInfo]])]
    members = getattr(ctx.rule.attr, "tests", []) + getattr(ctx.rule.attr, "_implicit_tests", [])
    return [_SuiteInfo(tests = [test for member in members for test in member[_SuiteInfo].tests])]

_suite_aspect = aspect(_suite_aspect_impl, attr_aspects = ["tests", "_implicit_tests"])

def _merged_env(tests):
    env = {}
    for test in tests:
        for key, value in test.env.items():
            if env.setdefault(key, value) != value:
                fail("the bundle is one pytest run, but its tests set %s to both %r and %r" %
                     (key, env[key], value))
    return env

def _write(ctx, name, content):
    file = ctx.actions.declare_file("%s.%s" % (ctx.label.name, name))
    ctx.actions.write(file, content)
    return file

def _test_bundle_impl(ctx):
    tests = [test for suite in ctx.attr.tests for test in suite[_SuiteInfo].tests]
    settings = {
        "env": _merged_env(tests),
        "roots": depset(transitive = [test.roots for test in tests]).to_list(),
        "tests": depset([src.short_path for test in tests for src in test.srcs]).to_list(),
        "workspace": ctx.workspace_name,
    }
    files = {
        "run": ctx.file._runner,
        "settings.json": _write(ctx, "settings.json", json.encode_indent(settings)),
        ctx.file.wheel.basename: ctx.file.wheel,
        # This lets Rlocation("warpkiln/...") work as it does under Bazel.
        "runfiles/_repo_mapping": _write(ctx, "mapping", ",warpkiln,%s\n" % ctx.workspace_name),
    }
    for file in depset(transitive = [test.files for test in tests]).to_list():
        files["runfiles/" + rlocation(ctx, file)] = file
    return [pack(ctx, ctx.actions.declare_file(ctx.label.name + ".tar.gz"), files, "TestBundle")]

test_bundle = rule(
    _test_bundle_impl,
    doc = "`name`.tar.gz, which unpacks to a folder `name` with a `run` script.",
    attrs = ACTION_ATTRS | {
        "tests": attr.label_list(aspects = [_suite_aspect], doc = "pytest_test targets or suites."),
        "wheel": attr.label(mandatory = True, allow_single_file = [".whl"]),
        "_runner": attr.label(default = ":run_bundle.py", allow_single_file = True),
        "_writer": attr.label(default = ":write_bundle.py", allow_single_file = True),
    },
)
