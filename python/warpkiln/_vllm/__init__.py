"""`warpkiln vllm`: whole vLLM engines, with the plug-in and without."""
