"""The 16-bit product's machine code on Hopper."""

import re

import pytest

import warpkiln as wk
from tests.sass.test_hopper import code as code
from tests.sass.test_hopper import pytestmark as pytestmark


@pytest.mark.parametrize(("family", "output"), [("tile", "UTMASTG"), ("stream", "STAS")])
def test_four_unbroken_loops_of_wgmma(code, family, output):
    found = [text for name, text in code.items() if re.search(f"hopper\\d+{family.title()}K", name)]
    assert len(found) == sum(name.startswith(f"sm90_{family}") for name in wk.kernels("gemm")) > 0
    for text in found:
        assert "UTMALDG" in text
        assert output in text
        assert not re.search(r"\b(LDL|STL)\b", text)
        products = re.findall(r"HGMMA[^;]*", text)
        # Only the last product of a stage is waited for, unless ptxas has serialised them.
        last = [("BF16" in product, "tnsp" in product) for product in products if "gsb0" in product]
        assert len(products) == 4 * len(last)
        assert len(set(last)) == 4
