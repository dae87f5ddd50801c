"""How Python, NumPy and the Array API reach the ops."""
