"""The wheel of the interpreter in use, as pip installs it."""

import base64
import hashlib
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import tomli

from tests.build.helpers import data, output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-deps", "--no-index"]
    output(*pip, "--no-compile", "--target", folder, data("WHEEL"))
    return folder


@pytest.fixture(scope="module")
def distribution(site):
    (found,) = metadata.distributions(path=[str(site)])
    return found


@pytest.fixture(scope="module")
def readelf(site):
    (extension,) = site.glob("warpkiln/_C.*.so")
    return lambda option: output(data("READELF"), "--wide", option, extension)


def test_the_record_has_the_hash_of_every_file():
    with zipfile.ZipFile(data("WHEEL")) as wheel:
        (record,) = (name for name in wheel.namelist() if name.endswith("/RECORD"))
        expected = {f"{record},,"}
        for name in set(wheel.namelist()) - {record}:
            content = wheel.read(name)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
            expected.add(f"{name},sha256={digest.rstrip('=')},{len(content)}")
        assert set(wheel.read(record).decode().splitlines()) == expected


def test_it_is_under_50_megabytes():
    assert Path(data("WHEEL")).stat().st_size < 50_000_000


def test_it_has_every_entry_point(distribution):
    project = tomli.loads(Path("pyproject.toml").read_text())["project"]
    groups = {"console_scripts": project["scripts"], **project.get("entry-points", {})}
    expected = {(group, *entry) for group, entries in groups.items() for entry in entries.items()}
    assert {(e.group, e.name, e.value) for e in distribution.entry_points} == expected


def test_importing_it_loads_no_other_package_and_no_more_of_torch(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    script = (
        "import sys, torch; before = set(sys.modules); import warpkiln;"
        "print(*set(sys.modules) - before)"
    )
    loaded = {name.partition(".")[0] for name in output(sys.executable, "-c", script).split()}
    assert loaded - sys.stdlib_module_names == {"warpkiln"}


def test_it_needs_only_torch(distribution):
    assert [r for r in distribution.requires if "extra ==" not in r] == ["torch>=2.10"]
    assert {"bench", "demo"} <= set(distribution.metadata.get_all("Provides-Extra"))


def test_it_has_types_and_licences(site, distribution):
    assert (site / "warpkiln/py.typed").exists()
    licences = distribution.metadata.get_all("License-File")
    owners = {Path(name).parts[0].removesuffix("12") for name in licences}
    assert owners >= {"LICENSE", "cuda", "cutlass", "dlpack", "gcc", "pybind11", "trtllm_common"}
    assert all(distribution.read_text(f"licenses/{name}") for name in licences)


def test_the_console_script_runs(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert "demo" in output(sys.executable, site / "bin/warpkiln", "--help")


def test_the_extension_exports_only_its_entry_point(readelf):
    rows = [line.split() for line in readelf("--dyn-syms").splitlines()]
    symbols = [row for row in rows if row and re.fullmatch(r"\d+:", row[0])]
    assert [row[7] for row in symbols if row[6] != "UND"] == ["PyInit__C"]


def test_the_extension_loads_only_glibc(readelf):
    needed = set(re.findall(r"NEEDED.*\[(.+?)\.so", readelf("--dynamic")))
    assert needed <= {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}
    assert "PATH)" not in readelf("--dynamic")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", readelf("--version-info")))) <= 28
