"""What runs on a robot. It imports nothing but NumPy, SciPy and Pillow."""
