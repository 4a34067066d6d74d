"""Devices, transfers, threads, shared linear algebra and block primitives."""
