"""One module an op, with its name and its `DESCRIPTION`. Nothing else lists the ops."""

import importlib
import pkgutil

from warpkiln._check.description import Description

OPS: dict[str, Description] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").DESCRIPTION
    for module in pkgutil.iter_modules(__path__)
}
