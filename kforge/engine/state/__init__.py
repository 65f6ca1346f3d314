"""What kforge remembers between commands, and how it finds out that it still holds."""
