"""Fields, bindings, robots and episode facts, as plain typed records."""
