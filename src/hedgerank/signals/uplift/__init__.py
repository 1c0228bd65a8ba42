"""Does showing the item help at all?"""
