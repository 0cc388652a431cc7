"""`mneme serve`: a judge for agents, over the Model Context Protocol."""
