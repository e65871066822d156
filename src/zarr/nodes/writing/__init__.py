"""The changes to an array that take several writes: resizing, appending, and assigning a lazy value."""
