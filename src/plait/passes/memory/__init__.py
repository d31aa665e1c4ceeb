"""From accesses in logical coordinates to addresses, loads and shuffles."""
