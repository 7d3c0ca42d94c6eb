"""What a fact does to the tables. Nothing here can refuse one."""
