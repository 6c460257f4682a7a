"""Convert Keras model files to and from mlp's native metadata and tensors.

Data that Keras's format lacks, such as column names, is stored in an HDF5 group that Keras ignores.
The metadata may have these entries in addition to those of `mlp.training.saving`:

- "layout": how the layers are grouped into models. See `layout`.
- "compiled": False if there are no compile settings.
- "names": the original of each name that was escaped for Keras.
- "left_out": why the "loss", the "optimizer" or some "metrics" of a file could not be read.
- "notes": warnings to show before training resumes.
"""

from mlp.serialization.keras_format.read_layers import read_network
from mlp.serialization.keras_format.reading import read, read_weights
from mlp.serialization.keras_format.writing import check, serialize_architecture, write

__all__ = ["check", "read", "read_network", "read_weights", "serialize_architecture", "write"]
