"""Timings of gpudr beside its peers. Run `python -m benchmarks --help`."""
