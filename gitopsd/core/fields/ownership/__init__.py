"""Whose fields stay, whose go, and how Git shares an object with other writers."""
