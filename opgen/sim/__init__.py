"""Simulation: the real generated code, on stand-ins for the device and for Triton's compiler."""
