"""The public functions: each lowers its call to a program, and runs that on the GPU."""
