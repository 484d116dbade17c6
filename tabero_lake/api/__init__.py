"""The objects that users hold. Import them from `tabero_lake`."""
