"""Stubs for Keras's image, text and sequence preprocessing. Their errors name alternatives."""

from mlp.keras.module_aliases import register_submodule_aliases
from mlp.keras.unsupported import make_unsupported_getattr

__getattr__ = make_unsupported_getattr(
    __name__,
    {
        "ImageDataGenerator image_dataset_from_directory img_to_array load_img": (
            "Read the images into one array, for example with Pillow."
        ),
        "Tokenizer one_hot pad_sequences text_to_word_sequence": (
            "Vectorize the texts with sklearn.feature_extraction.text.CountVectorizer."
        ),
        "TimeseriesGenerator": "Build windows with np.lib.stride_tricks.sliding_window_view.",
    },
)
register_submodule_aliases(__name__, "image", "sequence", "text")
