"""Run the tokens that a padded batch's sequences share through the model once."""
