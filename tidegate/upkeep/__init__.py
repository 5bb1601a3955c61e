"""An admin's chores on a deployed cluster."""
