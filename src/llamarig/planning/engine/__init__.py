"""Which engine a service runs, how it is built or fetched, and how it spells its flags."""
