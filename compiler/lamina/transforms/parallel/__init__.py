"""Programs that spread over devices. Nothing here is imported until one is asked for."""
