"""warpkiln inside transformers, vLLM and SGLang. None of them is imported before it is used."""
