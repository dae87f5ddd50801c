"""Reading and writing by index, and the functions that are made of it."""
