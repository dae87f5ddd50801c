"""`function`: finds or makes the trace that fits a call, and replays it."""
