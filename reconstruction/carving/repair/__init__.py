"""What keeps a carve right when poses and silhouettes are slightly wrong."""
