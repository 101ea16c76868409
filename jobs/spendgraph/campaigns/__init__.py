"""Audiences, salience, offers, rewards and lift (Torrens and Tabakovic, 2022)."""
