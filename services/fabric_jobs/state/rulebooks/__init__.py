"""The rules by which the arbiter judges events, in versions. A version that was released never changes."""
