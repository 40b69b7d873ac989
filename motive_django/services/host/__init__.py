"""Where the engine meets the project's own models: subjects, users and groups."""
