"""The fault campaign: break a real `matrix run` on the lab, again and again, and check what it claims and leaves."""
