"""External repositories: toolchains, models, archives, and facts about this machine."""
