"""What can go wrong, and how to say it. A check sees the machine through `core.views`."""
