"""The numba code. The order of every floating-point operation is the library's, so as to give its bits."""
