"""What everything else stands on: errors, arrays, element types, GPUs and argument checks."""
