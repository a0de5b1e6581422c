"""The public functions, and the `torch.library` operators beneath them."""
