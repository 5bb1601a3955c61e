"""The `tidegate` command."""

from shared import speed

speed.calm_the_collector()
