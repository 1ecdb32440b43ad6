"""The public functions, in closed form."""
