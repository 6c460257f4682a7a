"""Compile the kernels for a compute capability, without a GPU, and print their shared memory."""

import os
import sys
from itertools import product

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import mlp
from mlp.engines.cuda import executor
from mlp.engines.cuda.engine import TritonEngine
from mlp.engines.cuda.kernel import main, permutations
from mlp.engines.cuda.records import Handler, KernelVariant, UpdateOptions
from mlp.engines.program import formulas
from mlp.engines.program.lowering import lower_network
from mlp.engines.source_hash import hash_sources
from mlp.optimizers import rules
from mlp.training.trainer import get_learner


def compile_kernel(variant, capability):
    signature = {"runs": "*i64", "assignments": "*i32", "counters": "*i32"}
    signature |= {"first_step": "i32", "stop_step": "i32", "variant": "constexpr"}
    source = ASTSource(main.train_runs, signature, {"variant": variant})
    options = executor.get_compiler_options(variant)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def compile_key_generator(capability):
    signature = {"keys": "*i64", "states": "*i64", "row_count": "i32", "bit_count": "i32"}
    source = ASTSource(
        permutations.generate_keys, signature | {"block_size": "constexpr"}, {"block_size": 512}
    )
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"enable_fp_fusion": True})


def create_variant(formula_slice):
    """Return a variant with every kernel function at its largest tiles, and some formulas."""
    layers = [mlp.Dense(300, "tanh", kernel_regularizer="l2"), mlp.BatchNormalization()]
    layers += [mlp.Dropout(0.1), mlp.LayerNormalization(), mlp.Softmax(), mlp.Dense(300, "softmax")]
    optimizer = mlp.Adam(amsgrad=True, clipnorm=1.0)
    trainer = mlp.Trainer(
        mlp.MLP(300, layers), "categorical_crossentropy", optimizer, device="cpu", engine="autograd"
    )
    config = get_learner(trainer).engine().config
    engine = TritonEngine(config, lower_network(config))
    handlers = engine._get_schedule(1000).get_handlers(evaluates=False)
    for batch_size in (1, 32):
        handlers |= {
            h
            for h in engine._get_schedule(batch_size).get_handlers(evaluates=False)
            if "dense" in h.function
        }
    handlers |= {Handler(f"copy_{direction}", 1, 16) for direction in ("forward", "backward")}
    formula_handlers = [Handler("compute_loss", 1, 16, formula=name) for name in formulas.LOSSES]
    for name, direction in product(formulas.ACTIVATIONS, ("forward", "backward")):
        formula_handlers.append(Handler(f"activation_{direction}", 1, 16, formula=name))
    for rule in rules.RULES:
        update = UpdateOptions(
            rule.__name__, rules.Variant(True, True, True, True), 3, False, "value"
        )
        formula_handlers.append(Handler("update_dense", 16, 16, update=update))
    handlers.update(formula_handlers[formula_slice])
    return KernelVariant(
        tuple(sorted(handlers, key=repr)),
        True,
        executor.PRECISION,
        executor.WARP_COUNT,
        hash_sources("cuda"),
    )


if __name__ == "__main__":
    capability, index, count = map(int, sys.argv[1:])
    # Formulas need no shared memory, so to save time each of `count` GPUs compiles a part of them.
    variant = create_variant(
        slice(None) if "MLP_SIMULATE_ALL" in os.environ else slice(index, None, count)
    )
    kernels = compile_kernel(variant, capability), compile_key_generator(capability)
    print(max(kernel.metadata.shared for kernel in kernels))
