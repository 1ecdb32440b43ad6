"""The mma.sync kernel, which runs on sm_80 and newer."""
