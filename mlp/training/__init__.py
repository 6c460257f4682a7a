"""`Trainer`, its training loop and its serialization."""
