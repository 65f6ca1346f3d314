"""Tools for a workspace's external repositories, which users run with `python -m`."""
