"""Reading saved reports, in the forms that people have them."""
