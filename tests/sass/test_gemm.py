"""The 16-bit product's machine code on Hopper."""

import re

import pytest

from tests.sass.test_hopper import code as code
from tests.sass.test_hopper import kernels_of
from tests.sass.test_hopper import pytestmark as pytestmark


@pytest.mark.parametrize(("family", "output"), [("tile", "UTMASTG"), ("stream", "STAS")])
def test_an_unbroken_loop_of_wgmma_for_each_dtype_and_direction(code, family, output):
    for name, text in kernels_of(code, "gemm", family):
        assert "UTMALDG" in text
        assert output in text
        assert not re.search(r"\b(LDL|STL)\b", text), name
        products = re.findall(r"HGMMA[^;]*", text)
        # Only the last product of a stage is waited for, unless ptxas has serialised them.
        last = [("BF16" in product, "tnsp" in product) for product in products if "gsb0" in product]
        assert len(products) == 4 * len(last)
        is_gated = "Lb1E" in name  # Its b never runs along N.
        assert len(set(last)) == (2 if is_gated else 4), name
