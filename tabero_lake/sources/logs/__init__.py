"""Robot logs: MCAP files, and ROS 1 and ROS 2 bags."""
