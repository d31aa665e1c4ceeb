"""From planned parallel loops to serial loops over an interior and its edges."""
