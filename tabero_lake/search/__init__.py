"""Search for the stretches of episodes that are like a given one."""
