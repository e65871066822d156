"""Reading and changing the stored metadata of nodes, of their members and of the groups above them."""
