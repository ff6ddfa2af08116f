"""Containers that serve one (tenant, agent, release), one call at a time."""
