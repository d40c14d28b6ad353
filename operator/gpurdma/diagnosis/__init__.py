"""Pure functions from observations to verdict, findings and advice."""
