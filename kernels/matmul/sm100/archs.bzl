"""The architectures that have tensor memory. planner.cc knows which chips each one runs on."""

SM100_FAMILY = ["sm_100a", "sm_100f", "sm_103a", "sm_103f"]
TMEM_ARCHS = SM100_FAMILY + ["sm_110a", "sm_110f"]
