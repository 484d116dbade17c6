"""Policy evaluations: storing their rollouts, and comparing them."""
