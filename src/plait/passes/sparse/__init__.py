"""Masks, lists and deactivation, lowered to plain accesses."""
