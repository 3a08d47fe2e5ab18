"""NumPy kernels that the simulators share. Images are channels last, and nothing here knows a runtime's quirks."""
