"""RLDS datasets in the conventions of Open X-Embodiment."""
