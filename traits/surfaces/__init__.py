"""A thin sheet for each blade and a tube for each stalk."""
