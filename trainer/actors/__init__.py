"""Acting on Ray: Ape-X and R2D2 with their actors in other processes, or on other machines."""
