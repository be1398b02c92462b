"""Arrays and their types, the stack of interpreters, and the graph that tracing builds."""
