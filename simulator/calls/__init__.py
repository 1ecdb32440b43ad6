"""The public functions, and the `Run` that a launch gives back."""
