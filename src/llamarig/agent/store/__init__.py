"""The files under rig_root: the state, keys, logs, records and locks."""
