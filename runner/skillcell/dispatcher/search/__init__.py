"""Finds the right skill for a request, and measures how well that works."""
