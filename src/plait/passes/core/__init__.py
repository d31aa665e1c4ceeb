"""What every pass is built on: the folding builder, what it knows of integers, and scratch memory."""
