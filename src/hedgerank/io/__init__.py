"""Files and data frames in, typed columns out."""
