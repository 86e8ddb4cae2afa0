"""plan, deploy, provision and destroy."""
