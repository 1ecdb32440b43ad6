"""Hopper's wgmma kernel."""
