class Mismatch(Exception):
    """Why a model fails its test."""
