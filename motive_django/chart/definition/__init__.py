"""What a project writes its charts with: states, transitions, values, handlers and effects."""
