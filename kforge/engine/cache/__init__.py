"""Action results and their blobs, stored by content."""
