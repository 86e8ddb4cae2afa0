"""The files under rig_root: the state, the keys, notes and locks."""
