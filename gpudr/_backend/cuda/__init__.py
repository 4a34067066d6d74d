"""CuPy-only primitives. Each has an array-API reference in `gpudr._backend`.

Importing a module of this package imports CuPy.
"""
