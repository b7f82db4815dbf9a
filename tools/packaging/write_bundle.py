"""Writes a test bundle, the same bytes each time: `write_bundle.py ARCHIVE MANIFEST`."""

import gzip
import json
import os
import sys
import tarfile
from pathlib import Path


def main(output: Path, manifest: Path) -> None:
    folder = output.name.removesuffix(".tar.gz")
    with (
        gzip.GzipFile(output, "wb", mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name, source in sorted(json.loads(manifest.read_text()).items()):
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = os.path.getsize(source)
            entry.mode = 0o755 if os.access(source, os.X_OK) else 0o644
            with open(source, "rb") as data:
                archive.addfile(entry, data)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
