"""Reports and fleets as text for people: tables, Markdown and the fleet view."""
