"""Many nodes at once: their summary, outliers, absent agents and probe requests."""
