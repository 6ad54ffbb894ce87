"""Beat: the firing pass, publishing, reconciling and sweeping."""
