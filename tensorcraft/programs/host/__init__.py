"""The program's own process: its calls of the CUDA runtime, its memory and its source lines."""
