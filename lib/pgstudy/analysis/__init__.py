"""Functions of stored data. Nothing here touches a server or writes."""
