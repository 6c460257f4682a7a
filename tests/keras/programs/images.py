"""Small images: Rescaling and Flatten, one-hot labels, a schedule, logits with a Softmax on top."""

import numpy as np

from mlp import keras

keras.utils.set_random_seed(4)
labels = np.random.randint(0, 3, 240)
images = np.random.randint(0, 120, (240, 4, 4)).astype("uint8")
images[np.arange(240), labels] += 120  # A bright row tells the class.
one_hot = keras.utils.to_categorical(labels, num_classes=3)

model = keras.Sequential(
    [
        keras.Input(shape=(4, 4)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(16, kernel_initializer=keras.initializers.HeNormal()),
        keras.layers.LeakyReLU(0.1),
        keras.layers.Dense(3),
    ]
)
schedule = keras.optimizers.schedules.ExponentialDecay(0.03, decay_steps=50, decay_rate=0.5)
model.compile(
    optimizer=keras.optimizers.Nadam(schedule),
    loss=keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.05),
    metrics=["accuracy", keras.metrics.TopKCategoricalAccuracy(k=2, name="top_2")],
)
model.fit(images, one_hot, epochs=8, verbose=0)
_, accuracy, top_2 = model.evaluate(images, one_hot, verbose=2)
assert top_2 >= accuracy > 0.95

probabilities = keras.Sequential([model, keras.layers.Softmax()]).predict(images)
assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5)
assert np.isclose(np.mean(probabilities.argmax(axis=1) == labels), accuracy)
