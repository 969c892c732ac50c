"""Compile CUDA C++ with NVRTC, and launch it on a GPU or in the simulator."""
