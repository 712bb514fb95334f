"""How fast each part is, beside its best alternative."""
