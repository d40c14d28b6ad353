"""Plans the pairs, runs workers under deadlines and collects observations."""
