"""NumPy kernels, which know nothing of episodes."""
