"""The simulated GPU that a program sees: its memory, streams, graphs and kernels."""
