site_name: mlp
site_description: The Keras workflow for dense networks on tables, in PyTorch
theme: readthedocs
use_directory_urls: false
strict: true
hooks: [scripts/manual/site_hooks.py]
not_in_nav: source/
nav:
  - Start: index.md
  - 한국어: korean.md
  - Coming from Keras: keras.md
  - Training: training.md
  - The training loop: training-loop.md
  - Training on a GPU: gpu.md
  - Cross-validation: cross-validation.md
  - Estimators: estimators.md
  - The command line: command-line.md
  - Files and columns: tables.md
  - Exporting to ONNX: export.md
  - Plots: plots.md
  - Experiments: experiments.md
  - Performance: performance.md
  - The model file: model-file.md
  - An estimator's file: estimator-file.md
  - Architecture: architecture.md
  - API: api.md
