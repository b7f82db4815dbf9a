"""How --//kernels:archs=native finds the machine's GPUs."""

import pytest

from bootstrap.gpus import amd_chips, nvidia_chips


@pytest.mark.parametrize(
    ("script", "chips"),
    [
        ("echo 9.0; echo 9.0; echo 12.0", {"sm_90", "sm_120"}),
        ("echo No devices were found; exit 6", set()),
        (
            "echo 'Driver/library version mismatch'; echo 'NVML library version: 580.9'; exit 18",
            set(),
        ),
        (None, set()),
    ],
)
def test_nvidia(script, chips, tmp_path, monkeypatch):
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert nvidia_chips() == chips


def test_amd(tmp_path):
    assert amd_chips(tmp_path / "no_driver") == set()
    for node, version in enumerate([0, 90402, 90010, 120500]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\n"
        )
    assert amd_chips(tmp_path) == {"gfx942", "gfx90a", "gfx1250"}
