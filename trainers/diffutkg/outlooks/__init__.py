"""How often something will happen in a window of time. See docs/outlook.md.

A *cell* is a subject, a group of relations and an object. A window starts at its *origin*.
"""
