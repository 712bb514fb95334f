"""Files, folders, Hub ids and objects become rows."""
