"""A run's answers over HTTP, and a page that shows them. See docs/serving.md."""

from trainers.serve.api import application, serve

__all__ = ["application", "serve"]
