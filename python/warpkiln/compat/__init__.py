"""Other libraries' functions, with their own arguments and layouts, on our kernels.

Import the module that is named after the library. An option that we lack raises
`NotImplementedError`. Only hints that cannot change a result are ignored.
"""
