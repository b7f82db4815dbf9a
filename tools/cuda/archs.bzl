"""The GPU architectures that --//kernels:archs accepts."""

# The first CUDA release that compiles for each, oldest architecture first. A suffix of "a" adds
# the instructions of that one chip, and "f" those that its family shares.
ARCHS = {
    "sm_80": "11.0",
    "sm_86": "11.1",
    "sm_89": "11.8",
    "sm_90": "11.8",
    "sm_90a": "12.0",
    "sm_100": "12.8",
    "sm_100a": "12.8",
    "sm_100f": "12.9",
    "sm_103": "12.9",
    "sm_103a": "12.9",
    "sm_103f": "12.9",
    "sm_110": "13.0",
    "sm_110a": "13.0",
    "sm_110f": "13.0",
    "sm_120": "12.8",
    "sm_120a": "12.8",
    "sm_120f": "12.9",
    "sm_121": "12.9",
    "sm_121a": "12.9",
    "sm_121f": "12.9",
}

# AMD's: MI300, MI350 and MI450.
HIP_ARCHS = ["gfx942", "gfx950", "gfx1250"]

# What a wheel holds. sm_110 is left out: its hosts are Arm, and we build for x86_64.
DEFAULT_ARCHS = ["sm_80", "sm_89", "sm_90a", "sm_100f", "sm_120f"] + HIP_ARCHS

def checked_archs(names, source, known = ARCHS.keys()):
    """Returns `names` once each, oldest first. An unknown name fails, and blames `source`."""
    for name in [name for name in names if name not in known]:
        fail("%s: unknown architecture %r. Known: %s" % (source, name, ", ".join(known)))
    return [arch for arch in known if arch in names]
