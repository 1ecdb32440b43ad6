"""What each instruction does to the machine, a family to a module. See `decoder`."""
