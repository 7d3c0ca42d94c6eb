"""A package, so that its modules share one browser and one system, which end with the last of them."""
