"""The fast CUDA engines: a persistent Triton kernel, and CUDA graphs of the autograd step."""
