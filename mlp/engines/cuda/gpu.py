"""What the CUDA engines need to know of a GPU."""

import ctypes
import sys
from functools import cache
from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessor_count: int
    driver_version: int


@cache
def describe_gpu(device: torch.device) -> Gpu:
    properties, version = torch.cuda.get_device_properties(device), ctypes.c_int()
    if torch.version.hip is None:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver.cuDriverGetVersion(ctypes.byref(version))
    capability = properties.major, properties.minor
    return Gpu(properties.name, capability, properties.multi_processor_count, version.value)
