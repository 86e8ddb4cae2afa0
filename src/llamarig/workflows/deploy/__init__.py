"""plan, deploy, try, provision and destroy."""
