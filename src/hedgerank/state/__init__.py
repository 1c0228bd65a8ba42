"""What past events say about users and items: each part is read and updated by key."""
