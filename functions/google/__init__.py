"""Adapters over Google's clients. Their types and errors go no further."""

from shared import speed

speed.calm_the_collector()
