"""Read-only facts from sysfs and procfs."""
