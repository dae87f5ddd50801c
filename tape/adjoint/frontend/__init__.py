"""From a Python function to the small language. Helpers are inlined, and arrays become loops."""
