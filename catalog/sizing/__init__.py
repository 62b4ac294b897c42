"""Machines that are made to order: OCI's flexible shapes and GCP's custom machine types.

There are too many sizes to store, so a request's are worked out from the prices of the parts.
"""

from catalog.sizing.offers import made_to_size, made_to_sizes

__all__ = ["made_to_size", "made_to_sizes"]
