"""Logins to registries and git hosts: the operator's, which serve every team, and each team's own."""
