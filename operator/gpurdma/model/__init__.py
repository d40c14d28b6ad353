"""The report and the resource."""
