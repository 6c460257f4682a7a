"""From encoded columns and targets to a network's inputs and targets."""
