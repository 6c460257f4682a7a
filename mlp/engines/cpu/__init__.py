"""The compiled CPU engine: batches or whole epochs as one Numba call, on the module's own memory.

Layer sizes and options are data (a `Program`), so code is compiled once for all architectures.
Buffers are (rows, width) matrices in one workspace array, addressed by plain pointers.
"""
