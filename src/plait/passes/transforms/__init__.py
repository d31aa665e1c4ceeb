"""Changes to loops in logical coordinates, before any of them is planned."""
