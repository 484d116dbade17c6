"""What is known about a robot, by the name in the episode table's `robot` column."""

PANDA = "panda"
# In metres: where each of two parallel fingers is when fully open.
FINGER_TRAVEL = {PANDA: 0.04}
# Of `fingers` that are named without their ends.
USUAL_FINGER_TRAVEL = FINGER_TRAVEL[PANDA]
# The share of that travel from which fingers count as open: on a 5 cm cube they are more than half open.
OPEN_FINGERS = 0.035 / 0.04
