"""A PTX simulator that runs kernels with NumPy, finds their faults and counts their traffic."""
