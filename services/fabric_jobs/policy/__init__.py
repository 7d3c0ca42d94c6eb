"""The queue policy: gates, an order and a choice of victims. It does no I/O."""
