"""Tools that the controller and the agent both use. They need only the standard library."""
