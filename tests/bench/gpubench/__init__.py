"""The parts of the GPU benchmark.

machine finds the GPU, rig owns the mounts and the workers, large and small define the groups of
rows, and table measures and prints them.
"""
