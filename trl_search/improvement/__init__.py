"""`improve`, which joins the other commands."""
