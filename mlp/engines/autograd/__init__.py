"""The reference engine: eager PyTorch, for any module on any device."""
