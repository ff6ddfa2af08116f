"""Turns a skill folder into a signed image, without running any of the skill's code."""
