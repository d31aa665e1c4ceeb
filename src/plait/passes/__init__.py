"""IR to IR: from logical coordinates to machine vectors. `pipeline` lists the passes."""
