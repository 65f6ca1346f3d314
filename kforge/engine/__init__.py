"""Loads, analyses and builds by content. It knows no language and no kernel."""
