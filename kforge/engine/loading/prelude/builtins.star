"""The interpreter's own functions, for the file that gives their names to others."""

plain_json = json
plain_str = str
plain_type = type
