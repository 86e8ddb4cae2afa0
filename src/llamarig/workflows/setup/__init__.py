"""init, doctor, roles and import."""
