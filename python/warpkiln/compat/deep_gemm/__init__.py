"""In place of `deep_gemm`, as of sgl-deep-gemm 0.1.4.

An operand is a pair of e4m3 values and their scales. `compiled_dims`, `expected_m` and
`expected_m_for_psum_layout` only steer DeepGEMM's compiler and cannot change a result. Scales are
never rounded to powers of two, which is what `disable_ue8m0_cast` asks for.
"""

from warpkiln.compat.deep_gemm import utils as utils
from warpkiln.compat.deep_gemm._operands import (
    transform_sf_into_required_layout as transform_sf_into_required_layout,
)
from warpkiln.compat.deep_gemm._products import *  # noqa: F403
from warpkiln.compat.deep_gemm._settings import *  # noqa: F403
from warpkiln.compat.deep_gemm.utils.layout import *  # noqa: F403
