"""The page at `/` and the API reference at `/docs`. Neither loads anything from another origin."""

from radvqa.server.rest.ui.routes import mount_page

__all__ = ["mount_page"]
