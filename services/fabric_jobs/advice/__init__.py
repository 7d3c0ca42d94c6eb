"""What is told about the queue: reasons, remedies, start estimates and the rules in words. It does no I/O."""
