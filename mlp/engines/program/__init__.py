"""The program that the CPU and CUDA kernels interpret: operations, lowering and formulas."""
