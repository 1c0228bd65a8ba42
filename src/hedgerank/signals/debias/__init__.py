"""Is a prediction high for this kind of item and user?"""
