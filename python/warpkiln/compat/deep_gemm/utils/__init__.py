"""In place of `deep_gemm.utils`, as far as layouts go."""

from warpkiln.compat.deep_gemm.utils.layout import *  # noqa: F403
