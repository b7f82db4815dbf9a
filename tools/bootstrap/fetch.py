"""Downloads locked files for a repository rule: `fetch FOLDER PINS_AS_JSON`."""

import json
import sys
from pathlib import Path

from bootstrap import conda, pypi
from bootstrap.lock import Pins


def fetch(pins: Pins, folder: Path) -> None:
    """Saves each file in `folder`, through the client of its registry."""
    for client, suffix in [(pypi, ".whl"), (conda, ".conda")]:
        if wanted := {file: sha256 for file, sha256 in pins.items() if file.endswith(suffix)}:
            client.download(wanted, folder)


if __name__ == "__main__":
    fetch(json.loads(sys.argv[2]), Path(sys.argv[1]))
