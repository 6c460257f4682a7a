"""The Triton kernel, which interprets the instructions of many runs for many epochs per launch.

Parameters, optimizer state and activations stay in global memory, in practice in the caches. A
handler computes one kind of instruction. The threads of a program exchange data through memory
only across a `tl.debug_barrier()`, which precedes every instruction.
"""
