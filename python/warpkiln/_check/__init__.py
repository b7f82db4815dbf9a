"""The self-test of the kernels, and the error bounds that it shares with the test suite."""
