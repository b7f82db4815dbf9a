"""How the tests of a Bazel package join //tests:gpu_bundle without being listed."""

def declare_bundled_suite(name = "bundled"):
    """Declares the package's suite, once: all of its tests that are not tagged "no-bundle"."""
    if native.module_name() == "warpkiln" and not native.existing_rule(name):
        # With no `tests`, a suite holds all of its package's, those declared later too.
        native.test_suite(
            name = name,
            tags = ["-no-bundle"],
            visibility = [Label("//tests:__subpackages__")],
        )
