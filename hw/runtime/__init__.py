"""The CUDA driver, launches made ready for it, and other libraries' arrays on a GPU."""
