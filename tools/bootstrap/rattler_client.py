"""Calls py-rattler for conda.py: `rattler_client.py FUNCTION`, with JSON in and out.

It has a process of its own because the library can crash while the interpreter shuts down.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import rattler
from rattler.package import BuildString
from rattler.package_streaming import download_to_path

CHANNEL = rattler.Channel(os.environ.get("WARPKILN_CONDA_CHANNEL", "conda-forge"))
SUBDIRS = ["linux-64", "noarch"]


async def download(files: list[str], folder: str) -> None:
    client = rattler.Client.default_client()
    Path(folder).mkdir(parents=True, exist_ok=True)
    await asyncio.gather(
        *(download_to_path(client, CHANNEL.base_url + f, Path(folder, Path(f).name)) for f in files)
    )


async def install(pins: dict[str, str], prefix: str, cache: str) -> None:
    records = []
    for path, sha256 in pins.items():
        subdir, file = path.split("/")
        name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        package = rattler.PackageRecord(
            name, version, BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(
            rattler.RepoDataRecord(package, file, CHANNEL.base_url + path, CHANNEL.base_url)
        )
    await rattler.install(records, prefix, cache_dir=Path(cache), show_progress=False)


async def resolve(specs: list[str], with_dependencies: bool) -> dict[str, str]:
    if with_dependencies:
        # The lock must suit the oldest supported system, not the one that writes it.
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), BuildString("0")
            )
            for name, version in [("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0")]
        ]
        records = await rattler.solve([CHANNEL], specs, platforms=SUBDIRS, virtual_packages=system)
    else:
        records = [await _newest(spec) for spec in specs]
    return {f"{record.subdir}/{record.file_name}": record.sha256.hex() for record in records}


async def _newest(spec: str) -> rattler.RepoDataRecord:
    found = await rattler.Gateway().query([CHANNEL], SUBDIRS, [spec], recursive=False)
    # Bazel unpacks only the .conda format.
    records = [r for subdir in found for r in subdir if r.file_name.endswith(".conda")]
    if not records:
        raise LookupError(f"no conda package matches {spec!r}")
    return max(records, key=lambda record: (record.version, record.build_number))


if __name__ == "__main__":
    result = asyncio.run(globals()[sys.argv[1]](**json.load(sys.stdin)))
    print(json.dumps(result), flush=True)
    os._exit(0)
