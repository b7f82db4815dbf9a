/* The stand-in finds kernels in the symbol table. An exported function would keep host code. */
{
  local: *;
};
