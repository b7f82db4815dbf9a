"""The lock, and the downloads and installs that follow it."""

import hashlib
import json
import re
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli

from bootstrap.cache import install_once
from bootstrap.fetch import fetch
from bootstrap.lock import LOCK_FILE

LOCK = json.loads(LOCK_FILE.read_text())


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A wheel in a folder that is pip's only source."""
    path = tmp_path / "sample-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        info = "sample-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return path


def test_the_lock_holds_file_names_and_hashes_alone():
    for file, sha256 in (pin for pins in LOCK.values() for pin in pins.items()):
        assert re.fullmatch(r"[^/]+\.whl|(linux-64|noarch)/[^/]+\.(conda|tar\.bz2)", file)
        assert re.fullmatch(r"[0-9a-f]{64}", sha256)


def test_the_lock_follows_the_pins():
    groups = tomli.loads(LOCK_FILE.with_name("pins.toml").read_text())
    assert groups.keys() == LOCK.keys()
    for name, group in groups.items():
        files = [file.rpartition("/")[2].replace("_", "-") for file in LOCK[name]]
        for spec in group.get("pypi", []) + group.get("conda", []):
            package, version = re.match(r"([\w.-]+)[ =]*([\d.]*)", spec).groups()
            prefix = f"{package.replace('_', '-')}-{version}"
            assert any(file.startswith(prefix) for file in files), f"run `nox -s lock -- {name}`"


def test_a_wheel_is_fetched_by_name(wheel, tmp_path):
    fetch({wheel.name: hashlib.sha256(wheel.read_bytes()).hexdigest()}, tmp_path / "out")
    assert (tmp_path / "out" / wheel.name).read_bytes() == wheel.read_bytes()


def test_a_wheel_with_another_hash_is_refused(wheel, tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        fetch({wheel.name: "0" * 64}, tmp_path / "out")
    assert "DO NOT MATCH THE HASHES" in capfd.readouterr().err


def test_concurrent_builds_install_once():
    installed = []

    def install(prefix):
        installed.append(prefix)
        time.sleep(0.2)
        prefix.mkdir()

    with ThreadPoolExecutor(4) as pool:
        prefixes = set(pool.map(lambda _: install_once("tool", "1", install), range(4)))
    assert installed == list(prefixes)
    assert install_once("tool", "2", install) not in prefixes


def test_an_interrupted_install_starts_afresh():
    def interrupted(prefix):
        (prefix / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install_once("tool", "1", interrupted)
    assert not (install_once("tool", "1", lambda prefix: prefix.mkdir()) / "half").exists()
