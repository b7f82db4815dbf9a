/* Export the entry point alone: not cudart, libstdc++ or any vendored code. */
{
  global: PyInit_*;
  local: *;
};
