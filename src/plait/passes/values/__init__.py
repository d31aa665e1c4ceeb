"""Passes on values: from n-D vectors to elements, to lanes, and to the operations that a machine has."""
