"""A launch as plain data, which the driver runs on a GPU and the simulator on a CPU."""
