"""Which loop gets the lanes, in which order it walks its cells, and how it is cut into tasks."""
