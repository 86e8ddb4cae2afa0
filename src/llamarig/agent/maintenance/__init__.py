"""Work on a rig_root as a whole: pruning, erasing, backing up and moving it."""
