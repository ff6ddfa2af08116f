"""The web console: static pages, and sessions through which they call the ordinary API."""

from skillcell.dispatcher.console.site import install

__all__ = ["install"]
